# The export uses stock ops only, so KServe's own TensorFlow Serving runtime can load it.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: imagenorm
spec:
  predictor:
    model:
      modelFormat:
        name: tensorflow
      runtimeVersion: 2.19.1  # KServe's default is far older than the TensorFlow that exported.
      storageUri: pvc://images/photos-out/serving_model
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "2", memory: 4Gi}
