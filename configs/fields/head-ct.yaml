data: data/heads   # a DICOM series in each folder
normalize:
  - window: {low: [0, -20, -150], high: [80, 180, 230]}   # brain, subdural, soft tissue
