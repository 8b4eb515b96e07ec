// The description of the selected or hovered piece. Names reach the page only through textContent.
const SOURCE_IMAGE_SIZE = 400; // pixels along the longer side
const USAGE_HINT = `Click or tap a ${atlas.names ? "piece" : "puzzle"} to keep it here.\n` +
  "To zoom, pinch or hold Ctrl and scroll; then drag to pan." +
  (atlas.names ? "" : " So large a result is only an overview.");

function decodeIntegers([itemSize, base64]) {
  const TypedArray = { 1: Int8Array, 2: Int16Array, 4: Int32Array }[itemSize];
  return new TypedArray(Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)).buffer);
}

// Typed arrays by name. A column is absent if it does not apply, and all are absent in a very large result.
const pieces = Object.fromEntries(Object.entries(atlas.columns).map(([name, column]) => [name, decodeIntegers(column)]));
const sourceImageCache = new Map();

// Returns the index of the target's piece, or -1.
const getPiece = ({ box, row, col }) => pieces.pieceByCell?.[(box.y + row) * atlas.cols + box.x + col] ?? -1;
// Returns the piece that a surplus copy repeats, or -1.
const getOriginalPiece = (piece) => pieces.duplicateOf?.[piece] ?? -1;
const isMirrored = (piece) => Boolean(pieces.isMirrored?.[piece]);

// Returns ": name", unless the name is the piece's index.
function formatNameSuffix(piece) {
  const name = atlas.names[atlas.names.length > 1 ? piece : 0];
  return name === `${piece}` ? "" : `: ${name}`;
}

function describeBox(target) {
  const { box, row, col } = target;
  const lines = [getBoxLabel(box).texts[0], `${formatInteger(box.pieces)} pieces`];
  if (atlas.names && isCellTarget(target) && !isUnplacedBox(box)) lines.push(`Row ${row}, column ${col} is a hole.`);
  return lines;
}

function describeUnplacedPiece(piece) {
  const original = getOriginalPiece(piece);
  if (original >= 0) return `A copy of piece ${original}${formatNameSuffix(original)}`;
  const sourceBox = pieces.source && boxes.find((box) => box.source === pieces.source[piece]);
  return sourceBox ? `Left over; believed to belong with puzzle ${sourceBox.puzzle}` : "Left over";
}

function describePiece(target, piece) {
  const { box, row, col } = target;
  const lines = [`Piece ${piece}${target === targets.selected ? ", selected" : ""}${formatNameSuffix(piece)}`];
  if (isUnplacedBox(box)) {
    lines.push(describeUnplacedPiece(piece));
  } else {
    const transform = isMirrored(piece) ? "Mirrored left to right, then turned" : "Turned";
    const confidence = (pieces.confidencePermille[piece] / 1000).toFixed(3);
    lines.push(`Puzzle ${box.puzzle}, row ${row}, column ${col}`);
    lines.push(`${transform} ${90 * pieces.quarterTurns[piece]}°, confidence ${confidence}`);
  }
  if (pieces.trueImage) {
    const imageName = atlas.imageNames[pieces.trueImage[piece]];
    lines.push(`Truly ${imageName}, row ${pieces.trueRow[piece]}, column ${pieces.trueCol[piece]}`);
  }
  return lines;
}

function describeTarget(target) {
  const piece = getPiece(target);
  return (piece < 0 ? describeBox(target) : describePiece(target, piece)).join("\n");
}

// Assembles a source image by the ground truth, from its pieces' cells in the atlas.
function drawSourceImage(imageIndex) {
  const members = [];
  let rowCount = 1;
  let columnCount = 1;
  pieces.pieceByCell.forEach((piece, cellIndex) => {
    if (pieces.trueImage[piece] !== imageIndex) return;
    members.push({ piece, x: cellIndex % atlas.cols, y: Math.floor(cellIndex / atlas.cols) });
    rowCount = Math.max(rowCount, pieces.trueRow[piece] + 1);
    columnCount = Math.max(columnCount, pieces.trueCol[piece] + 1);
  });
  const scale = SOURCE_IMAGE_SIZE / Math.max(rowCount * cell.height, columnCount * cell.width);
  const cellWidth = Math.ceil(cell.width * scale);
  const cellHeight = Math.ceil(cell.height * scale);
  const canvas = createCanvas(columnCount * cellWidth, rowCount * cellHeight);
  const context = canvas.getContext("2d");
  for (const { piece, x, y } of members) {
    context.setTransform(new DOMMatrix()
      .scale(cellWidth, cellHeight)
      .translate(pieces.trueCol[piece] + 0.5, pieces.trueRow[piece] + 0.5)
      .rotate(90 * (pieces.trueQuarterTurns[piece] - pieces.quarterTurns[piece]))
      .translate(-0.5, -0.5));
    drawCells(context, atlasImage, { x, y, rows: 1, cols: 1 });
  }
  return { canvas, cellWidth, cellHeight };
}

// Shows the source image of the selected piece, with the piece's true cell outlined.
function updateSourceImage() {
  const piece = targets.selected ? getPiece(targets.selected) : -1;
  const element = getElement("source-image");
  element.hidden = piece < 0 || !pieces.trueImage;
  if (element.hidden) return;
  const imageIndex = pieces.trueImage[piece];
  if (!sourceImageCache.has(imageIndex)) sourceImageCache.set(imageIndex, drawSourceImage(imageIndex));
  const { canvas, cellWidth, cellHeight } = sourceImageCache.get(imageIndex);
  element.width = canvas.width;
  element.height = canvas.height;
  const context = element.getContext("2d");
  context.drawImage(canvas, 0, 0);
  context.scale(2, 2); // doubles the line width, because the element is displayed at about half its size
  const left = pieces.trueCol[piece] * cellWidth / 2 - 2;
  const top = pieces.trueRow[piece] * cellHeight / 2 - 2;
  drawOutline(context, left, top, cellWidth / 2 + 4, cellHeight / 2 + 4, SELECTION_COLOR);
}

function updateReadout() {
  const target = isCellTarget(targets.selected) ? targets.selected : targets.hovered ?? targets.selected;
  const text = target ? describeTarget(target) : USAGE_HINT;
  const element = getElement("readout-text");
  // The element is a live region, so screen readers would announce unchanged text again.
  if (element.textContent !== text) element.textContent = text;
  updateSourceImage();
}
