"""Generated RGB images of the kinds that photographs lack: print, drawings, charts and codes."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from distjig.synthetic.effects import Color
from distjig.synthetic.pages import render_page, sample_box
from distjig.synthetic.sampling import sample_integer, sample_item, sample_log_uniform
from distjig.synthetic.text import draw_text


class DrawingGenerator:
    """Draws random images with `fonts` and with crops of `photos`."""

    def __init__(
        self, fonts: Sequence[Path], photos: Sequence[Image.Image], rng: Generator
    ) -> None:
        self._fonts = fonts
        self._photos = photos
        self._rng = rng

    def draw_image(self) -> Image.Image:
        """Return an image of a random kind."""
        methods: list[Callable[[], Image.Image]] = [self.draw_page] * 6
        methods += [self.draw_comic, self.draw_collage] * 2
        methods += [self.draw_chart, self.draw_code, self.draw_screenshot]
        return sample_item(methods, self._rng)()

    def draw_page(self) -> Image.Image:
        """Return a page of running text, in a font of 11 to 54 px."""
        font_size = int(np.exp(self._rng.uniform(2.4, 4)))
        width, height = (min(1900, font_size * self._sample_integer(22, 60)) for _ in range(2))
        return render_page((width, height), self._fonts, font_size, self._rng).convert("RGB")

    def draw_comic(self) -> Image.Image:
        """Return outlined shapes in flat colors, with strokes, speech balloons and panels."""
        rng = self._rng
        image = Image.new("RGB", (1400, 1200), self._sample_color(is_light=True))
        draw = ImageDraw.Draw(image)
        is_line_art = rng.random() < 0.25
        palette = [self._sample_color() for _ in range(self._sample_integer(3, 14))]
        stroke_width = self._sample_integer(0, 9) + int(is_line_art)
        for radius in self._sample_radii(3, 6.3, self._sample_integer(30, 220)):
            outline = self._sample_outline(image.size, radius)
            if rng.random() < 0.75:
                draw.polygon(outline, "white" if is_line_art else sample_item(palette, rng))
            else:
                outline = outline[: len(outline) // 2]
            if stroke_width:
                draw.line(outline, (20, 15, 15), stroke_width)
        for _ in range(self._sample_integer(0, 4)):
            box = sample_box(image.size, 0.3, rng)
            draw.rounded_rectangle(box, 30, "white", "black", 3)
            draw_text(draw, box, self._fonts, self._sample_integer(20, 44), "black", rng)
        for _ in range(self._sample_integer(0, 3)):
            top = self._sample_integer(200, 1000)
            draw.rectangle((-9, top, 1409, top + 30), "white", "black", 5)
        return image.reduce(2)

    def draw_collage(self) -> Image.Image:
        """Return crops of photographs that occlude each other, as in a dead leaves model."""
        image = self._crop_photo((800, 700))
        for radius in self._sample_radii(2.7, 5.5, self._sample_integer(8, 50)):
            size = int(3 * radius)
            mask = Image.new("L", (2 * size, 2 * size))
            outline = self._sample_outline(mask.size, 2 * radius, is_centered=True)
            ImageDraw.Draw(mask).polygon(outline, 255)
            crop = self._crop_photo((size, size))
            left, top = (self._sample_integer(0, length) - size // 2 for length in image.size)
            image.paste(crop, (left, top), mask.reduce(2))
        return image

    def draw_chart(self) -> Image.Image:
        """Return labeled axes and a grid, with bars, curves or markers."""
        rng = self._rng
        image = Image.new("RGB", (1400, 1100), self._sample_color(is_light=True))
        draw = ImageDraw.Draw(image)
        spacing = self._sample_integer(70, 220)
        for tick in range(120, 1300, spacing):
            draw.line([(tick, 80), (tick, 1000)], (200, 200, 200), 2)
            draw.line([(120, tick), (1300, tick)], (200, 200, 200), 2)
            for box in ((10, tick, 110, tick + 40), (tick, 1020, tick + spacing - 10, 1060)):
                draw_text(draw, box, self._fonts, 26, "black", rng)
        draw.rectangle((120, 80, 1300, 1000), None, "black", 3)
        for _ in range(self._sample_integer(2, 7)):
            count = self._sample_integer(8, 120)
            random_walk = rng.normal(0, 300 / count**0.5, count).cumsum()
            heights = (random_walk + self._sample_integer(200, 900)).clip(90, 990)
            points = list(zip(np.linspace(130, 1290, count), heights, strict=True))
            color = self._sample_color()
            style = sample_item(["markers", "bars", "curve", "curve"], rng)
            if style != "curve":
                for x, y in points:
                    bottom = 1000 if style == "bars" else y + 9
                    draw.rectangle((x, y, x + 500 / count, bottom), color)
            if style != "markers":
                draw.line(points, color, self._sample_integer(2, 8))
        return image.reduce(2)

    def draw_code(self) -> Image.Image:
        """Return random black and white modules in a quiet zone, like a QR code or a bar code."""
        module_count = self._sample_integer(21, 60)
        modules = self._rng.random((module_count, module_count)) < 0.5
        if self._rng.random() < 0.15:
            modules[:] = modules[0]
        else:
            ring = np.abs(np.mgrid[-3:5, -3:5]).max(0)
            finder_pattern = (ring == 2) | (ring == 4)
            modules[:8, :8] = modules[:8, :-9:-1] = modules[:-9:-1, :8] = finder_pattern
        image = Image.fromarray(np.pad(modules, self._sample_integer(1, 6), constant_values=True))
        size = self._sample_integer(350, 800)
        return image.convert("RGB").resize((size, size), Image.Resampling.NEAREST)

    def draw_screenshot(self) -> Image.Image:
        """Return overlapping panels with text and photographs."""
        rng = self._rng
        image = Image.new("RGB", (900, 700), self._sample_color(is_light=True))
        draw = ImageDraw.Draw(image)
        for max_fraction in np.linspace(0.9, 0.1, self._sample_integer(8, 30)):
            box = sample_box(image.size, max_fraction, rng)
            corner_radius = self._sample_integer(0, 8)
            draw.rounded_rectangle(box, corner_radius, self._sample_color(is_light=True), "gray")
            if rng.random() < 0.25:
                image.paste(self._crop_photo((box[2] - box[0], box[3] - box[1])), box[:2])
            else:
                font_size = self._sample_integer(10, 20)
                draw_text(draw, box, self._fonts, font_size, self._sample_color(), rng)
        return image

    def _sample_radii(self, min_log: float, max_log: float, count: int) -> list[float]:
        """Return `count` log-uniform radii in descending order."""
        return sorted(np.exp(self._rng.uniform(min_log, max_log, count)), reverse=True)

    def _sample_outline(
        self, image_size: tuple[int, int], radius: float, is_centered: bool = False
    ) -> list[tuple[float, float]]:
        """Return a closed polygon or smooth curve: an ellipse perturbed by six harmonics."""
        rng = self._rng
        angle = np.linspace(0, 2 * np.pi, rng.choice([4, 5, 5, 7, 80, 80, 80]))
        harmonics = np.arange(1, 7)[:, None]
        amplitudes = rng.normal(0, 0.2, (6, 1)) / harmonics
        phases = 7 * rng.random((6, 1))
        radii = radius * (1 + (amplitudes * np.cos(harmonics * angle + phases)).sum(0))
        points = radii * (np.cos(angle) + 1j * rng.uniform(0.15, 1) * np.sin(angle))
        points *= np.exp(7j * rng.random())
        x, y = np.array(image_size) * (0.5 if is_centered else rng.random(2))
        return list(zip(points.real + x, points.imag + y, strict=True))

    def _crop_photo(self, size: tuple[int, int]) -> Image.Image:
        photo = sample_item(self._photos, self._rng)
        scale = min(self._rng.uniform(0.5, 1.6), *np.divide(photo.size, size) * 0.999)
        left, top = self._rng.random(2) * (np.array(photo.size) - scale * np.array(size))
        return photo.resize(size, box=(left, top, left + scale * size[0], top + scale * size[1]))

    def _sample_color(self, is_light: bool = False) -> Color:
        if is_light and self._rng.random() < 0.5:
            return (255, 255, 255)
        return tuple(self._sample_integer(170 if is_light else 0, 256) for _ in range(3))

    def _sample_integer(self, start: int, stop: int) -> int:
        return sample_integer(start, stop, self._rng)


def sample_background_color(rng: Generator) -> Color:
    """Return a color for a margin or a border, mostly white, black or gray."""
    gray = int(rng.choice([0, 255, 255, rng.integers(256)]))
    return (gray, gray, gray) if rng.random() < 0.75 else tuple(rng.integers(256, size=3).tolist())


def draw_shapes(size: tuple[int, int], rng: Generator) -> Image.Image:
    """Return flat, outlined shapes, many with axis-aligned edges that resemble seams."""
    supersampling = int(rng.choice([1, 2, 2]))
    extent = np.array(size) * supersampling
    base_color = rng.uniform(0, 255, 3)
    palette = (base_color + rng.normal(0, rng.uniform(25, 110), (12, 3))).clip(0, 255).astype(int)
    colors = [*map(tuple, palette.tolist()), sample_background_color(rng)]
    corner_colors = palette[rng.integers(len(palette), size=(2, 2))].astype(np.uint8)
    image = Image.fromarray(corner_colors).resize(tuple(extent), Image.Resampling.BILINEAR)
    if rng.random() < 0.5:
        image.paste(colors[-1], (0, 0, *image.size))
    draw = ImageDraw.Draw(image)
    stroke_width = sample_integer(0, 4, rng) * supersampling
    stroke_color = "black" if stroke_width else None
    shape_count = sample_log_uniform(25, 200, rng)
    for fraction in np.sort(np.exp(rng.uniform(-3.6, -0.7, shape_count)))[::-1]:
        center = rng.random(2) * extent
        fill = sample_item(colors, rng)
        radii = fraction * extent.mean() * rng.uniform(0.2, 1, 2)
        points = list(map(tuple, center + radii * rng.normal(size=(rng.integers(3, 7), 2))))
        box = [*(center - radii), *(center + radii)]
        shape = sample_item(["rectangle"] + ["ellipse"] * 2 + ["polygon"] * 3 + ["line"], rng)
        if shape == "rectangle":
            draw.rectangle(box, fill, stroke_color, stroke_width)
        elif shape == "ellipse":
            draw.ellipse(box, fill, stroke_color, stroke_width)
        else:
            if shape == "polygon":
                draw.polygon(points, fill)
            draw.line(points, stroke_color or fill, stroke_width or supersampling)
    return image.reduce(supersampling)
