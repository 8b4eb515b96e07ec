// Draws the boxes, their labels and the targets on the viewer's canvas.
const SELECTION_COLOR = "#4dd2ff";
const MAX_SMOOTHED_SCALE = 1.5; // at a higher zoom, pixels are drawn as squares

const createCanvas = (width, height) => Object.assign(document.createElement("canvas"), { width, height });

// Draws the cells { x, y, rows, cols } of `image`, the atlas or an overlay, as unit squares from the origin.
function drawCells(context, image, { x, y, rows, cols }) {
  const cellWidth = image.naturalWidth / atlas.cols;
  const cellHeight = image === atlasImage ? cell.height : cellWidth; // overlays have square cells
  context.drawImage(image, x * cellWidth, y * cellHeight, cols * cellWidth, rows * cellHeight, 0, 0, cols, rows);
}

// Returns the box's highlight color or null, and the variants of its label from longest to shortest.
function getBoxLabel(box) {
  if (isUnplacedBox(box)) {
    return { color: "#c9ced4", texts: [`Left over: ${formatInteger(box.pieces)}`, "Left over"] };
  }
  let states = "";
  if (box.doubtful) states += ", doubtful";
  if (box.fragment) states += box.firstPart === box.puzzle ? ", a part" : `, part with ${box.firstPart}`;
  let icon = "";
  let color = null;
  if (box.doubtful) {
    icon = "✕ ";
    color = "#ff8a8a";
  } else if (box.fragment) {
    icon = "! ";
    color = "#f5b455";
  }
  return { color, texts: [`${icon}Puzzle ${box.puzzle}${states}`, `${icon}${box.puzzle}${states}`, `${icon}${box.puzzle}`] };
}

// Draws the border and the longest label that fits. The unplaced pieces always get a label.
function drawLabel(context, { box, x, y, width, height }) {
  const { color, texts } = getBoxLabel(box);
  const isSelected = box === targets.selected?.box;
  const isUnplaced = isUnplacedBox(box);
  if (color || isSelected) {
    context.setLineDash(isUnplaced ? [6, 4] : []);
    context.strokeStyle = color ?? "#fff";
    context.lineWidth = 2;
    context.strokeRect(x - 1, y - 1, width + 2, height + 2);
    context.setLineDash([]);
  }
  const fittingText = texts.find((text) => context.measureText(text).width + 6 <= width);
  if (!isUnplaced && (!fittingText || height < LABEL_HEIGHT)) return;
  const text = fittingText ?? texts.at(-1);
  const labelWidth = context.measureText(text).width + 8;
  // The label is above the box, and stays on the screen while the box's corner is panned off it.
  let left = clamp(0, x - 2, x + width - labelWidth);
  const top = clamp(0, y - LABEL_HEIGHT + 1, y + height - LABEL_HEIGHT);
  if (isUnplaced) left = Math.min(left, viewer.clientWidth - labelWidth);
  context.fillStyle = color ?? (isSelected ? "#fff" : "#181a1e");
  context.fillRect(left, top, labelWidth, LABEL_HEIGHT - 2);
  context.fillStyle = color || isSelected ? "#000" : "#fff";
  context.fillText(text, left + 4, top + 13);
}

// Strokes a rectangle in `color` over a wider black stroke, so that it is visible on any background.
function drawOutline(context, x, y, width, height, color) {
  for (const [strokeStyle, lineWidth] of [["#000", 5], [color, 2.5]]) {
    Object.assign(context, { strokeStyle, lineWidth });
    context.strokeRect(x, y, width, height);
  }
}

function drawTarget(context, target, color) {
  if (!isCellTarget(target)) return;
  const cellsToScreen = getCellsToScreen(target.box);
  const start = cellsToScreen.transformPoint({ x: target.col, y: target.row });
  const end = cellsToScreen.transformPoint({ x: target.col + 1, y: target.row + 1 });
  drawOutline(context, start.x, start.y, end.x - start.x, end.y - start.y, color);
}

// Returns the screen rectangle of each box that is visible, or whose label is.
function listVisibleBoxes() {
  const worldToScreen = getWorldToScreen();
  const rectangles = boxes.map((box) => {
    const { x, y } = worldToScreen.transformPoint({ x: box.left, y: box.top });
    const [width, height] = getBoxSize(box).map((length) => length * view.scale);
    return { box, x, y, width, height };
  });
  return rectangles.filter(({ x, y, width, height }) =>
    x < viewer.clientWidth && y < viewer.clientHeight + LABEL_HEIGHT && x + width > 0 && y + height > 0);
}

function drawScene() {
  viewer.width = viewer.clientWidth * devicePixelRatio;
  viewer.height = viewer.clientHeight * devicePixelRatio;
  // A fitted view has nothing to pan, so a single touch scrolls the page.
  viewer.style.touchAction = view.isFitted ? "pan-y" : "none";
  const context = viewer.getContext("2d");
  const screenToDevice = new DOMMatrix().scale(devicePixelRatio);
  const overlayImage = overlayImages[getElement("overlay").selectedIndex - 1];
  const rectangles = listVisibleBoxes();
  context.imageSmoothingQuality = "medium";
  for (const { box } of rectangles) {
    context.setTransform(screenToDevice.multiply(getCellsToScreen(box)));
    context.globalAlpha = 1;
    context.imageSmoothingEnabled = view.scale < MAX_SMOOTHED_SCALE;
    drawCells(context, atlasImage, box);
    if (!overlayImage) continue;
    context.globalAlpha = getElement("opacity").value;
    context.imageSmoothingEnabled = view.scale * cell.width < overlayImage.naturalWidth / atlas.cols;
    drawCells(context, overlayImage, box);
  }
  context.setTransform(screenToDevice);
  context.globalAlpha = 1;
  context.font = "600 13px system-ui, sans-serif";
  for (const rectangle of rectangles) drawLabel(context, rectangle);
  drawTarget(context, targets.hovered, "#fff");
  drawTarget(context, targets.selected, SELECTION_COLOR);
}
