# Image files that arrive in a folder. `stream-cssl check configs/folder.yaml` shows how they would be read.
state_dir: ../state/folder

sources:
  - type: folder
    name: folder
    path: ../incoming
    # file_bands: [blue, green, red, nir]  # for multi-band files that do not name their bands
    # scale: 0.0001                        # for integers that do not say how to scale them

chips: {bands: [red, green, blue], size: 64}
