"""A training loop to copy, for `train.run_fn`. The model that it returns is exported, scored and pushed."""

import keras
import tensorflow as tf

from imagenorm.train.own_loop import Training


def run_fn(training: Training) -> keras.Model:
    layers = [keras.layers.Conv2D(16, 3, activation="relu"), keras.layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input(training.input_shape), *layers, keras.layers.Dense(training.output_shape[0])])
    optimizer = keras.optimizers.AdamW(0.01)

    @tf.function
    def step(images: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(training.loss(targets, model(images, training=True)))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    for _ in range(training.epochs):
        loss, val_loss = keras.metrics.Mean(), keras.metrics.Mean()
        for images, targets in training.batches:
            loss.update_state(step(images, targets), len(targets))
        for images, targets in training.validation or ():
            val_loss.update_state(tf.reduce_mean(training.loss(targets, model(images))), len(targets))
        training.log_epoch({"loss": loss.result(), "val_loss": val_loss.result()})
    return model
