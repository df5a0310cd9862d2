"""The decoder that every graph uses, which turns a batch of stored images into upright pixels."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, overload

import tensorflow as tf

from imagenorm.core import masked
from imagenorm.core.masked import Masked
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.graph import checks, tracing
from imagenorm.graph.batches import flat_decoder

_WITH_MASK = "imagenorm_masked"  # The attribute of decoded pixels in a graph that holds them with their mask.


class DecodeCall(NamedTuple):
    stored: tf.Tensor
    image: Image
    pixels: tf.Tensor


@overload
def decode(files: Any, image: Image | None = None, *, return_mask: Literal[False] = False) -> tf.Tensor: ...
@overload
def decode(files: Any, image: Image | None = None, *, return_mask: Literal[True]) -> tuple[tf.Tensor, tf.Tensor]: ...
def decode(
    files: Any, image: Image | None = None, *, return_mask: bool = False
) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
    """Decodes a batch of encoded files to [batch, height, width, channels], in their stored units and dtype.

    Args:
        files: The bytes of JPEG, PNG, GIF, BMP or WebP files, or stored arrays. A scalar gives one image, without
            the batch axis.
        image: How they become pixels. The default is three channels of uint8 at the stored size.
        return_mask: Whether to return `(pixels, mask)`. The mask is false on padding, on transparent pixels with
            `alpha="mask"`, and where a raster's own mask is with `masked=True`.

    Returns:
        The pixels, or the pixels and the mask.

    Raises:
        ImagenormError: If a file cannot be decoded, or the images differ in size. Inside a graph, the error is
            `tf.errors.InvalidArgumentError`.

    Example:
        >>> pixels = decode(tf.io.read_file("cat.jpg"), Image(size=224))
    """
    image = image or Image()
    pixels, mask = Masked.of(decode_masked(files, image))
    if return_mask:
        return pixels, tf.ones_like(pixels[..., :1], tf.bool) if mask is None else mask
    if mask is not None and not _is_in_preprocessing_fn():
        warnings.warn(
            "decode drops the mask here, so padded, transparent or missing pixels would count in statistics. To "
            "leave them out, use imagenorm.Masked(*decode(..., return_mask=True)) or imagenorm.dataset.",
            ImagenormWarning,
            stacklevel=2,
        )
    return pixels


def decode_masked(files: Any, image: Image) -> tf.Tensor | Masked:
    """Decodes as `decode` does, but returns a `Masked` whenever `image` gives a mask."""
    image.check_has_size()
    if image.spacing:
        raise ImagenormError(
            "spacing needs a volume's affine, which does not reach a graph. Give it to imagenorm.dataset or "
            "ImageExampleGen, which resample as they read, and leave it out here."
        )
    if isinstance(files, tf.RaggedTensor):
        files = files.to_tensor()
    stored = tf.sparse.to_dense(files) if isinstance(files, tf.SparseTensor) else tf.convert_to_tensor(files)
    single = stored.dtype == tf.string and stored.shape.rank == 0
    try:
        pixels, mask = _stacking_decoder(image)(_as_files(stored, image))
    except checks.FAILURES as error:
        raise ImagenormError(f"An image cannot be decoded: {checks.reason(error)}.") from None
    if single:
        pixels, mask = pixels[0], mask[0] if image.has_mask else mask
    tracing.record(DecodeCall(stored, image, pixels))
    kind = masked.kind_for(image)
    if kind and tf.is_symbolic_tensor(pixels):
        setattr(pixels, _WITH_MASK, kind(pixels, mask))
    return kind(pixels, mask) if kind else pixels


def with_its_mask(value: Any) -> Any:
    """Returns pixels that come straight from `decode` in a graph with their mask, and anything else as it is."""
    return getattr(value, _WITH_MASK, value)


def _is_in_preprocessing_fn() -> bool:
    """Tells whether tf.Transform is tracing this graph. There, `transform.normalize` finds the mask or raises."""
    graph = tf.compat.v1.get_default_graph()
    return not tf.executing_eagerly() and getattr(graph, "name", None) in ("transform_fn", "metadata_fn", None)


def to_files(pixels: tf.Tensor) -> tf.Tensor:
    """Wraps a batch of arrays, without loss, as files that `decode` reads."""
    return tf.map_fn(tf.io.serialize_tensor, pixels, fn_output_signature=tf.TensorSpec([], tf.string))


def _as_files(stored: tf.Tensor, image: Image) -> tf.Tensor:
    """Returns a stored feature as a vector of files. Lists of numbers become serialized tensors."""
    if stored.dtype != tf.string:  # The float and integer lists of a tf.Example.
        if image.shape is None:
            raise ImagenormError(
                f"decode got {stored.dtype.name} values, not encoded files. If they are pixels, give their "
                "shape and dtype: Image(shape=(28, 28, 1), dtype=...)."
            )
        pixels = tf.cast(stored, image.pixel_dtype)
        changed = tf.reshape((tf.cast(pixels, stored.dtype) != stored) & (stored == stored), [tf.shape(stored)[0], -1])
        problem = {f"its values do not fit {image.pixel_dtype}; set dtype": tf.reduce_any(changed, axis=1)}
        with tf.control_dependencies([checks.refuse(problem)]):
            return to_files(tf.reshape(pixels, [tf.shape(stored)[0], *image.shape]))
    if (stored.shape.rank or 0) > 1:  # A schema of length 1, or of variable length.
        stored = tf.ensure_shape(stored, [None, 1])
    return tf.reshape(stored, [-1])


@functools.lru_cache(maxsize=64)
def _stacking_decoder(image: Image) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
    """Returns a `tf.function` from files to one dense batch of pixels, and their mask. Sizes must agree."""
    if not image.is_flat and image.shape is None:
        raise ImagenormError(f'Arrays in layout "{image.layout}" need one shape. Give it: Image(shape=...).')
    stored = dict(zip(image.stored_layout, image.shape or (), strict=False))
    static_size = list(image.size or [stored.get(axis) for axis in image.pixel_layout[:-1]])

    # The server finds this function in an export by its name, and reads (pixels, mask) from it.
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def decode_images(files: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the pixels and the mask, which is empty unless `image` has one."""
        flat = flat_decoder(image)(files)
        size, asserted = static_size, []
        if image.size is None:
            size = tf.pad(flat.sizes, [[0, 1], [0, 0]])[0] if None in static_size else static_size
            differs = tf.reduce_any(tf.not_equal(flat.sizes, size), axis=1)
            asserted = [
                checks.refuse({"it is <size>, unlike the others; set size to resize": differs}, size=flat.sizes)
            ]
        with tf.control_dependencies(asserted):
            shape = tf.concat([tf.shape(files), size], 0)

        def stack(values: tf.Tensor, depth: int) -> tf.Tensor:
            return tf.ensure_shape(tf.reshape(values, tf.concat([shape, [depth]], 0)), [None, *static_size, depth])

        mask = stack(flat.mask, image.mask_channels) if image.has_mask else flat.mask
        return stack(flat.pixels, image.pixel_channels), mask

    return decode_images
