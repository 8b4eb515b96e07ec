// The viewer's state and geometry. There are three coordinate systems:
// - cells: columns and rows of one box, which is a puzzle or the unplaced pieces;
// - world: the plane on which the boxes are arranged, in pixels of the atlas;
// - screen: CSS pixels from the viewer's top left corner.
const LABEL_HEIGHT = 20; // screen pixels
const VIEWER_PADDING = 16; // screen pixels, in total on each axis
const MAX_CELL_WIDTH = 400; // screen pixels, at the highest zoom

const getElement = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const formatInteger = (value) => value.toLocaleString("en");

const atlas = JSON.parse(getElement("atlas").textContent); // from build_viewer_data
const { cell } = atlas;
const viewer = getElement("viewer");
const [atlasImage, ...overlayImages] = getElement("layers").children;
// Sorted so that the parts of one source image are adjacent. `quarterTurns` is the user's rotation.
const boxes = atlas.boxes
  .map((box) => ({ ...box, quarterTurns: 0 }))
  .sort((a, b) => a.firstPart - b.firstPart);
// `x` and `y` are the world point at the viewer's center. `extent` is the size of the world.
const view = { x: 0, y: 0, scale: 1, fitScale: 1, isFitted: true, extent: null };
// A target is null, { box }, or { box, row, col }.
const targets = { selected: null, hovered: null };

const isUnplacedBox = (box) => box.puzzle === null;
const isCellTarget = (target) => target?.row !== undefined;
const getViewerCenter = () => ({ x: viewer.clientWidth / 2, y: viewer.clientHeight / 2 });

// Returns [width, height] of the rotated box, in world units.
function getBoxSize(box) {
  const size = [box.cols * cell.width, box.rows * cell.height];
  return box.quarterTurns % 2 ? size.reverse() : size;
}

// Sets `left` and `top` of all boxes by next-fit shelf packing, and returns the extent.
function packShelves(maxWidth, gap) {
  let x = 0;
  let y = gap;
  let shelfHeight = 0;
  let totalWidth = 0;
  for (const box of boxes) {
    const [width, height] = getBoxSize(box);
    if (x > 0 && x + width > maxWidth) {
      x = 0;
      y = y + shelfHeight + gap;
      shelfHeight = 0;
    }
    box.left = x;
    box.top = y;
    totalWidth = Math.max(totalWidth, x + width);
    shelfHeight = Math.max(shelfHeight, height);
    x = x + width + gap / 2;
  }
  return { width: totalWidth, height: y + shelfHeight };
}

function computeFitScale({ width, height }) {
  return Math.min((viewer.clientWidth - VIEWER_PADDING) / width, (viewer.clientHeight - VIEWER_PADDING) / height);
}

// Packs the boxes at the shelf width that fills the viewer best. Gaps fit the labels unless the boxes are tiny.
function arrangeBoxes() {
  const area = boxes.reduce((sum, box) => sum + box.rows * box.cols * cell.width * cell.height, 0);
  const estimatedWidth = Math.sqrt(area * viewer.clientWidth / viewer.clientHeight);
  const gap = Math.min(1.5 * LABEL_HEIGHT * estimatedWidth / viewer.clientWidth, 0.5 * Math.sqrt(area / boxes.length));
  const candidateWidths = Array.from({ length: 30 }, (_, index) => estimatedWidth * (0.6 + 0.05 * index));
  const scales = candidateWidths.map((width) => computeFitScale(packShelves(width, gap)));
  view.fitScale = Math.max(...scales);
  view.extent = packShelves(candidateWidths[scales.indexOf(view.fitScale)], gap);
}

function fitAllBoxes() {
  arrangeBoxes();
  const { width, height } = view.extent;
  Object.assign(view, { x: width / 2, y: height / 2, scale: view.fitScale, isFitted: true });
}

function fitBox(box) {
  const [width, height] = getBoxSize(box);
  const scale = Math.min(computeFitScale({ width, height }), (viewer.clientHeight - 3 * LABEL_HEIGHT) / height);
  Object.assign(view, { x: box.left + width / 2, y: box.top + height / 2, scale, isFitted: false });
}

// `deltaX` and `deltaY` are in screen pixels.
function panView(deltaX, deltaY) {
  view.x = clamp(view.x + deltaX / view.scale, 0, view.extent.width);
  view.y = clamp(view.y + deltaY / view.scale, 0, view.extent.height);
  view.isFitted = false;
}

// The screen point `anchor` keeps its position.
function zoomView(factor, anchor = getViewerCenter()) {
  const scale = Math.min(view.scale * factor, Math.max(MAX_CELL_WIDTH / cell.width, view.fitScale));
  if (factor < 1 && scale <= view.fitScale) {
    fitAllBoxes();
    return;
  }
  const relativeChange = scale / view.scale - 1;
  const center = getViewerCenter();
  view.scale = scale;
  panView((anchor.x - center.x) * relativeChange, (anchor.y - center.y) * relativeChange);
}

function getWorldToScreen() {
  const center = getViewerCenter();
  return new DOMMatrix().translate(center.x, center.y).scale(view.scale).translate(-view.x, -view.y);
}

function getCellsToScreen(box) {
  const [width, height] = getBoxSize(box);
  const cellsToBox = new DOMMatrix()
    .translate(width / 2, height / 2)
    .rotate(90 * box.quarterTurns)
    .scale(cell.width, cell.height)
    .translate(-box.cols / 2, -box.rows / 2);
  return getWorldToScreen().translate(box.left, box.top).multiply(cellsToBox);
}

// Returns the target of the cell in `box` that is nearest to `row` and `col`.
function clampToBox(box, row, col) {
  return { box, row: clamp(row, 0, box.rows - 1), col: clamp(col, 0, box.cols - 1) };
}

// Returns the target under a screen point, or null.
function findTarget(point) {
  const { x, y } = getWorldToScreen().inverse().transformPoint(point);
  const box = boxes.find((candidate) => {
    const [width, height] = getBoxSize(candidate);
    return x >= candidate.left && y >= candidate.top && x < candidate.left + width && y < candidate.top + height;
  });
  if (!box) return null;
  const cellPoint = getCellsToScreen(box).inverse().transformPoint(point);
  return clampToBox(box, Math.floor(cellPoint.y), Math.floor(cellPoint.x));
}
