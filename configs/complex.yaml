# From complex scans to real images. Sample data: python configs/sample_data.py
data: data/complex
out: data/complex-out
features:
  image:
    source: inputs   # inputs.npy, (n, 128, 128, 2): real and imaginary parts near 1e-4
    normalize:
      - {method: center, per: pixel}                # subtract the mean image,
      - {method: minmax, over: image, per: global}  # then scale each image to 0..1
  target:
    source: targets  # targets.npy, (n, 128, 128, 1)
    normalize: {method: center, per: pixel}
train: {epochs: 8, batch_size: 4}
