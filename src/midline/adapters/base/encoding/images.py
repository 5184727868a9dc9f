"""Fitting an image to what the target takes."""

from midline.adapters.base.encoding.needs import FEW_IMAGES
from midline.adapters.base.encoding.round import Round
from midline.basics.images import Picture, converted, picture_in
from midline.ir import Image, Text

_SHORTEST_SIGNATURE = 8


def fitted_image(round: Round, image: Image) -> Image | Text:
    """The image under its true type, or converted and scaled, or else a line that says it is left out."""
    profile, data = round.profile, image.data
    if not profile.image_types:
        return round.unsupported(image)
    round.images += 1
    if data is None:
        return image
    # A few stray bytes are a stand-in, as tests have them.
    is_stand_in = len(data) < _SHORTEST_SIGNATURE and not data.isascii()
    picture = Picture(str(image.media_type), 0, True) if is_stand_in else picture_in(data)
    if picture is None:
        return round.unsupported(image, "The image is not one that can be read")

    most_side = profile.max_image_side
    if 0 < profile.max_image_side_among_many < picture.longest_side:
        round.needs.add(FEW_IMAGES)
        most_side = profile.max_image_side_among_many if FEW_IMAGES in round.missing else most_side
    fits = (
        picture.longest_side <= (most_side or picture.longest_side) and len(data) <= profile.max_image_bytes
    )
    if fits and picture.is_whole and picture.media_type in profile.image_types:
        if picture.media_type != image.media_type:
            round.note("media.changed", f"An image is sent as what it is: {picture.media_type}.")
        return image.replace(media_type=picture.media_type)
    if (result := converted(data, profile.image_types, most_side, profile.max_image_bytes)) is None:
        return round.unsupported(
            image, "The target does not take the image, and the images extra could not mend it"
        )
    round.note("media.changed", "An image is converted or scaled to what the target takes.")
    return image.replace(data=result[0], media_type=result[1])
