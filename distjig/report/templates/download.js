// The Save button.

// Returns the box's entire image. It has its own preview if a border, partial tiles, overlap or shifted strips make it
// differ from its cells in the atlas.
async function loadPreview(box) {
  const previewUri = atlas.previews[box.file];
  if (!previewUri) {
    return createImageBitmap(atlasImage, box.x * cell.width, box.y * cell.height, box.cols * cell.width, box.rows * cell.height);
  }
  const image = Object.assign(new Image(), { src: previewUri });
  await image.decode();
  return image;
}

// The page has 8-bit pixels that may be downscaled or lossy, so a download never has the name of a result file.
async function downloadPreview(box) {
  const { quarterTurns } = box;
  const preview = await loadPreview(box);
  const { width, height } = preview;
  const canvas = quarterTurns % 2 ? createCanvas(height, width) : createCanvas(width, height);
  const context = canvas.getContext("2d");
  context.imageSmoothingEnabled = false;
  context.setTransform(new DOMMatrix().translate(canvas.width / 2, canvas.height / 2).rotate(90 * quarterTurns));
  context.drawImage(preview, -width / 2, -height / 2);
  const suffix = quarterTurns ? `-preview-rotated-${90 * quarterTurns}.png` : "-preview.png";
  const fileName = (box.file ?? "leftovers.png").replace(/\.png$/, suffix);
  canvas.toBlob((blob) => {
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: fileName }).click();
  });
}
