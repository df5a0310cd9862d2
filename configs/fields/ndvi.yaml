data: data/optical   # GeoTIFF: blue, green, red, near infrared
normalize:
  - normalized_difference: {a: 3, b: 2}
  - {method: zscore}
