# A preprocessing_fn and a model of your own. Sample data: python configs/sample_data.py
data: data/photos
out: data/custom-out
preprocessing_fn: ../pipeline/preprocessing.py
train:
  model: ../pipeline/model.py
  epochs: 5
