// The printed plan: each puzzle on pages of a few tiles, with their names and rotations.
// It exists only during printing, because a large one would slow the page.
const MAX_PLAN_PIECES = 10000;
// These match plan.css. The table's size fits both A4 and Letter.
const TABLE_WIDTH_MM = 180;
const TABLE_HEIGHT_MM = 205;
const ROW_HEADER_WIDTH_MM = 7;
const COLUMN_WIDTH_MM = 30;
const LINE_HEIGHT_MM = 3.2;
const CHARACTERS_PER_LINE = 18;

function createElement(tagName, className, ...children) {
  const element = Object.assign(document.createElement(tagName), { className });
  element.append(...children);
  return element;
}

const createRange = (start, count) => Array.from({ length: count }, (_, index) => start + index);

// Returns a unique label for each piece, and the directory that all names share, which the labels omit.
function buildPieceLabels() {
  const { names } = atlas;
  const pieceIndices = createRange(0, pieces.quarterTurns.length);
  if (names.length === 1) return { directory: "", labels: pieceIndices.map((piece) => `piece ${piece}`) };
  const nameCounts = new Map();
  for (const name of names) nameCounts.set(name, (nameCounts.get(name) ?? 0) + 1);
  let directory = names[0].slice(0, names[0].lastIndexOf("/") + 1);
  if (!names.every((name) => name.startsWith(directory))) directory = "";
  const labels = names.map((name, piece) => {
    const suffix = nameCounts.get(name) > 1 ? ` piece ${piece}` : "";
    return name.slice(directory.length) + suffix;
  });
  return { directory, labels };
}

// Returns `labels`, with that of each surplus copy extended by its original's.
function labelCopies(labels) {
  return labels.map((label, piece) => {
    const original = getOriginalPiece(piece);
    return original < 0 ? label : `${label}, a copy of ${labels[original]}`;
  });
}

// Returns a canvas of the atlas cells { x, y, rows, cols }, at `scale` times their size in the atlas.
function renderCells(cells, scale) {
  const canvas = createCanvas(Math.ceil(cells.cols * cell.width * scale), Math.ceil(cells.rows * cell.height * scale));
  const context = canvas.getContext("2d");
  context.scale(canvas.width / cells.cols, canvas.height / cells.rows);
  drawCells(context, atlasImage, cells);
  context.resetTransform();
  return canvas;
}

// Returns a thumbnail of the box, with the `region` of one page outlined.
function renderThumbnail(box, region) {
  const canvas = renderCells(box, Math.min(480 / (box.cols * cell.width), 240 / (box.rows * cell.height)));
  const width = canvas.width / box.cols;
  const height = canvas.height / box.rows;
  drawOutline(canvas.getContext("2d"), region.col * width, region.row * height, region.cols * width, region.rows * height, "#fff");
  return canvas;
}

function formatTransform(piece) {
  const quarterTurns = pieces.quarterTurns[piece];
  const rotation = `${"↑→↓←"[quarterTurns]} ${90 * quarterTurns}°`;
  return isMirrored(piece) ? `mirror ${rotation}` : rotation;
}

// `tileSize` is in millimeters.
function createTileCell(target, labels, tileSize) {
  const { box, row, col } = target;
  const piece = getPiece(target);
  if (piece < 0) return createElement("td", "hole", isUnplacedBox(box) ? "" : "hole");
  const scale = Math.min(1, 1500 / Math.max(cell.width, cell.height), 400 / Math.min(cell.width, cell.height));
  const tile = renderCells({ x: box.x + col, y: box.y + row, rows: 1, cols: 1 }, scale);
  tile.className = `rotation-${pieces.quarterTurns[piece]}`;
  tile.style.width = `${tileSize.width}mm`;
  tile.style.height = `${tileSize.height}mm`;
  const transform = isUnplacedBox(box) ? "" : formatTransform(piece);
  return createElement("td", "", tile, createElement("b", "", transform), createElement("span", "", labels[piece]));
}

function listInstructions(box, rows, cols) {
  if (isUnplacedBox(box)) return [];
  const lines = [
    `Rows ${rows[0]} to ${rows.at(-1)} of ${box.rows}, columns ${cols[0]} to ${cols.at(-1)} of ${box.cols}.`,
    "Turn each tile clockwise by its angle. The arrow and the bar point to its top.",
  ];
  if (rows.some((row) => cols.some((col) => isMirrored(getPiece({ box, row, col }))))) {
    lines.push("Where it says mirror, first mirror the tile left to right.");
  }
  return lines;
}

// Returns the page of `region`, the cells { row, col, rows, cols } of the box.
function createPage(box, region, { directory, labels }, tileSize) {
  const rows = createRange(region.row, region.rows);
  const cols = createRange(region.col, region.cols);
  const createHeading = (index) => createElement("th", "", isUnplacedBox(box) ? "" : `${index}`);
  const createRow = (row) =>
    createElement("tr", "", createHeading(row), ...cols.map((col) => createTileCell({ box, row, col }, labels, tileSize)));
  const headerRow = createElement("tr", "", createElement("th", ""), ...cols.map(createHeading));
  const table = createElement("table", "", headerRow, ...rows.map(createRow));
  table.style.width = `${ROW_HEADER_WIDTH_MM + COLUMN_WIDTH_MM * region.cols}mm`;

  const lines = listInstructions(box, rows, cols);
  if (directory) lines.push(`All names begin with ${directory}`);
  const title = createElement("h2", "", getBoxLabel(box).texts[0]);
  const caption = createElement("div", "", title, ...lines.map((line) => createElement("p", "", line)));
  return createElement("section", "", createElement("header", "", caption, renderThumbnail(box, region)), table);
}

// Returns the chunk size that splits `count` items evenly into the fewest chunks of at most `capacity`.
function computeChunkSize(count, capacity) {
  const chunkCount = Math.ceil(count / Math.max(1, Math.floor(capacity)));
  return Math.ceil(count / chunkCount);
}

function createPages(box, pieceLabels) {
  const maxLabelLength = pieceLabels.labels.reduce((length, label) => Math.max(length, label.length), 1);
  const textHeight = LINE_HEIGHT_MM * (1 + Math.ceil(maxLabelLength / CHARACTERS_PER_LINE)) + 1;
  const maxTileHeight = Math.max(COLUMN_WIDTH_MM, TABLE_HEIGHT_MM - textHeight);
  const mmPerPixel = Math.min((COLUMN_WIDTH_MM - 1) / cell.width, maxTileHeight / cell.height);
  const tileSize = { width: cell.width * mmPerPixel, height: cell.height * mmPerPixel };
  const rowsPerPage = computeChunkSize(box.rows, TABLE_HEIGHT_MM / (tileSize.height + textHeight));
  const colsPerPage = computeChunkSize(box.cols, TABLE_WIDTH_MM / COLUMN_WIDTH_MM);
  const pages = [];
  for (let row = 0; row < box.rows; row += rowsPerPage) {
    for (let col = 0; col < box.cols; col += colsPerPage) {
      const region = { row, col, rows: Math.min(rowsPerPage, box.rows - row), cols: Math.min(colsPerPage, box.cols - col) };
      pages.push(createPage(box, region, pieceLabels, tileSize));
    }
  }
  return pages;
}

function buildPlan() {
  if (!atlas.names || pieces.quarterTurns.length > MAX_PLAN_PIECES) {
    return [`A plan is printed for up to ${formatInteger(MAX_PLAN_PIECES)} pieces. For more, use placements.csv.`];
  }
  const { directory, labels } = buildPieceLabels();
  // Copies are always unplaced, so their longer labels need no space on the puzzles' pages.
  return boxes.flatMap((box) => createPages(box, { directory, labels: isUnplacedBox(box) ? labelCopies(labels) : labels }));
}

addEventListener("beforeprint", () => getElement("plan").replaceChildren(...buildPlan()));
addEventListener("afterprint", () => getElement("plan").replaceChildren());
getElement("print").addEventListener("click", () => print());
