data: data/plates/wells.csv   # path, plate and treatment of each 16-bit TIFF
normalize:
  - {mean: data/plates/calibration/dark.tif, std: data/plates/calibration/flat.tif}
  - {method: robust, by: plate, where: {treatment: DMSO}}
