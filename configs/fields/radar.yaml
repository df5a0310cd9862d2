data: data/radar   # GeoTIFF: VV and VH as linear power
normalize:
  - decibels
  - {method: zscore}
