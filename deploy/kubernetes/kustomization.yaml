# kubectl create secret generic stream-cssl --from-literal=token="$(openssl rand -hex 24)"
# kubectl apply --kustomize deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [daemon.yaml]
configMapGenerator:
  - {name: stream-cssl, files: [config.yaml]}
images:
  - {name: stream-cssl, newName: stream-cssl, newTag: 0.1.0}  # name the image that you pushed
