# docker build --file deploy/Dockerfile --tag stream-cssl .
# One image serves GPU and CPU, since PyTorch's wheels carry CUDA's libraries. For a smaller one without them, add
# --build-arg PIP_EXTRA_INDEX_URL=<PyTorch's index of CPU wheels>.
FROM python:3.11-slim-bookworm
ARG PIP_EXTRA_INDEX_URL

# rasterio needs libexpat, and torch.compile a compiler.
RUN apt-get update && apt-get install --yes --no-install-recommends libexpat1 g++ && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY stream_cssl /src/stream_cssl
COPY connectors /src/connectors
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[onnx]' && rm -rf /src
RUN useradd --uid 10001 --home-dir /data --create-home stream-cssl

USER 10001
ENV HOME=/data NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/healthz')"]
ENTRYPOINT ["stream-cssl"]
CMD ["run", "/etc/stream-cssl/config.yaml"]
