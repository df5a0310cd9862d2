# Photographs in class folders. Sample data: python configs/sample_data.py
data: data/photos
out: data/photos-out
image: {size: 64x64, resize: crop}
normalize: {method: zscore, per: channel}
train: {epochs: 10, rotate: 10}
evaluate: {min_accuracy: 0.6}
drift: {threshold: 0.5}
