"""Drawn pictures with questions, on which SmolVLM is compared with transformers."""

from pathlib import Path

from images.pictures import saved
from PIL import Image, ImageDraw

REPOSITORY = "HuggingFaceTB/SmolVLM-256M-Instruct"
RECORDING = Path(__file__).with_name("image_answers.json")
MOST_TOKENS = 32


def house() -> Image.Image:
    image = Image.new("RGB", (1200, 900), "skyblue")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 650, 1200, 900), "forestgreen")
    draw.ellipse((930, 70, 1110, 250), "yellow")
    draw.rectangle((300, 400, 700, 720), "white")
    draw.polygon([(250, 400), (500, 190), (750, 400)], "firebrick")
    draw.rectangle((450, 550, 550, 720), "saddlebrown")
    return image


def sign(text, size, background) -> Image.Image:
    image = Image.new("RGBA", size, background)
    ImageDraw.Draw(image).text((size[0] / 2, size[1] / 2), text, "navy", anchor="mm", font_size=size[1] / 4)
    return image


def cases() -> dict[str, tuple[list[bytes], str, int, int]]:
    """The files, the question, wyrm's --image-max-tokens, and the longest side that gives transformers the
    same tiles. The last is its default."""
    sideways = saved(house().transpose(Image.ROTATE_90), "JPEG", 6, progressive=True)
    word = saved(sign("EXIT", (400, 300), (0, 0, 0, 0)))
    banner = saved(sign("Platform 9 closes at 18:45", (1600, 380), "ivory"), "WEBP")
    return {
        "a turned photo": ([sideways], "Describe this picture.", 320, 1024),
        "transparency": ([word], "What does it say?", 64, 512),
        "two images": ([saved(house()), word], "What is in each of the two images?", 64, 512),
        "a row of tiles": ([banner], "When does the platform close?", 1088, 2048),
    }
