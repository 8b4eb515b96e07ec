// Handlers of mouse, touch and keyboard events. None of them prevents the page from scrolling.
const ZOOM_STEP = 1.6;
const PAN_STEP = 60; // screen pixels
const SELECTION_MARGIN = 30; // screen pixels that keyboard selection keeps from the viewer's edges
const MAX_CLICK_DISTANCE = 8; // screen pixels; a longer movement is a drag
const MAX_PHONE_WIDTH = 640; // as in page.css

const activePointers = new Map(); // the last screen point of each pressed pointer, by id
let dragDistance = 0;
let isRedrawScheduled = false;

// Returns the box that the toolbar acts on: the selected one, the one at the center of a zoomed view, or the first.
function getActiveBox() {
  const target = targets.selected ?? (view.isFitted ? null : findTarget(getViewerCenter()));
  return target?.box ?? boxes[0];
}

function updateToolbar() {
  const box = getActiveBox();
  let boxName = innerWidth > MAX_PHONE_WIDTH ? `puzzle ${box.puzzle}` : box.puzzle;
  if (isUnplacedBox(box)) boxName = "leftovers";
  getElement("rotate").textContent = `Turn ${boxName}`;
  getElement("save").textContent = `Save ${boxName}`;
}

function updateLegend() {
  const { selectedIndex } = getElement("overlay");
  for (const [index, legend] of [...getElement("legends").children].entries()) {
    legend.hidden = index !== selectedIndex;
  }
  getElement("opacity").hidden = selectedIndex === 0;
}

function scheduleRedraw() {
  if (isRedrawScheduled) return;
  isRedrawScheduled = true;
  requestAnimationFrame(() => {
    isRedrawScheduled = false;
    updateToolbar();
    drawScene();
    updateReadout();
  });
}

// Adds a listener after which the viewer is redrawn.
function addHandler(element, eventType, handleEvent) {
  const listener = (event) => {
    handleEvent(event);
    scheduleRedraw();
  };
  element.addEventListener(eventType, listener, { passive: false });
}

function selectBox(box) {
  targets.selected = { box };
  targets.hovered = null;
  fitBox(box);
}

// `step` is 1 or -1. Without a selection, they select the first and the last box.
function selectAdjacentBox(step) {
  const index = targets.selected ? (boxes.indexOf(getActiveBox()) + step) % boxes.length : Math.min(step, 0);
  selectBox(boxes.at(index));
}

function rotateActiveBox() {
  const box = getActiveBox();
  box.quarterTurns = (box.quarterTurns + 1) % 4;
  targets.selected ??= { box };
  if (view.isFitted) {
    fitAllBoxes();
  } else {
    arrangeBoxes();
    fitBox(box);
  }
}

// Moves the selection by one cell in the screen direction { x, y }, and keeps it visible.
function moveSelection(direction) {
  const box = getActiveBox();
  if (isCellTarget(targets.selected)) {
    const step = new DOMMatrix().rotate(-90 * box.quarterTurns).transformPoint(direction);
    const { row, col } = targets.selected;
    targets.selected = clampToBox(box, row + Math.round(step.y), col + Math.round(step.x));
  } else {
    targets.selected = { box, row: Math.floor(box.rows / 2), col: Math.floor(box.cols / 2) };
  }
  if (view.isFitted) return;
  const { x, y } = getCellsToScreen(box).transformPoint({ x: targets.selected.col + 0.5, y: targets.selected.row + 0.5 });
  panView(
    x - clamp(x, SELECTION_MARGIN, viewer.clientWidth - SELECTION_MARGIN),
    y - clamp(y, SELECTION_MARGIN, viewer.clientHeight - SELECTION_MARGIN),
  );
}

const ACTIONS_BY_BUTTON_ID = {
  "zoom-in": () => zoomView(ZOOM_STEP),
  "zoom-out": () => zoomView(1 / ZOOM_STEP),
  "fit-all": fitAllBoxes,
  next: () => selectAdjacentBox(1),
  previous: () => selectAdjacentBox(-1),
  rotate: rotateActiveBox,
  save: () => downloadPreview(getActiveBox()),
};
const BUTTON_IDS_BY_KEY = {
  "+": "zoom-in",
  "=": "zoom-in",
  "-": "zoom-out",
  0: "fit-all",
  n: "next",
  p: "previous",
  t: "rotate",
  s: "save",
};
const DIRECTIONS_BY_KEY = {
  ArrowLeft: { x: -1, y: 0 },
  ArrowRight: { x: 1, y: 0 },
  ArrowUp: { x: 0, y: -1 },
  ArrowDown: { x: 0, y: 1 },
};

function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const direction = DIRECTIONS_BY_KEY[event.key];
  const runAction = ACTIONS_BY_BUTTON_ID[BUTTON_IDS_BY_KEY[event.key.toLowerCase()]];
  if (event.key === "Escape") targets.selected = null;
  else if (direction && event.shiftKey) panView(PAN_STEP * direction.x, PAN_STEP * direction.y);
  else if (direction) moveSelection(direction);
  else if (runAction) runAction();
  else return;
  event.preventDefault();
}

function getScreenPoint(event) {
  const { left, top } = viewer.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

const computeDistance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

function handlePointerDown(event) {
  viewer.setPointerCapture(event.pointerId);
  dragDistance = activePointers.size ? Infinity : 0; // a multi-touch gesture is never a click
  activePointers.set(event.pointerId, getScreenPoint(event));
}

// Hovers without a pressed pointer, pans with one, and also zooms with two.
function handlePointerMove(event) {
  const point = getScreenPoint(event);
  const previousPoint = activePointers.get(event.pointerId);
  targets.hovered = event.pointerType === "mouse" && !previousPoint ? findTarget(point) : null;
  if (!previousPoint) return;
  const otherPoint = [...activePointers].find(([id]) => id !== event.pointerId)?.[1];
  activePointers.set(event.pointerId, point);
  dragDistance += computeDistance(point, previousPoint);
  if (otherPoint) {
    const factor = Math.max(1, computeDistance(point, otherPoint)) / Math.max(1, computeDistance(previousPoint, otherPoint));
    zoomView(factor, { x: (point.x + otherPoint.x) / 2, y: (point.y + otherPoint.y) / 2 });
  }
  if (view.isFitted) return;
  panView((previousPoint.x - point.x) / activePointers.size, (previousPoint.y - point.y) / activePointers.size);
}

// A click selects a cell, or deselects the selected one.
function handlePointerUp(event) {
  const wasActive = activePointers.delete(event.pointerId);
  if (!wasActive || dragDistance > MAX_CLICK_DISTANCE) return;
  const target = findTarget(getScreenPoint(event));
  const isSelected = targets.selected && ["box", "row", "col"].every((key) => target?.[key] === targets.selected[key]);
  targets.selected = isSelected ? null : target;
}

// Prevents the browser from taking over a pinch.
function handleTouchMove(event) {
  if (event.touches.length > 1 && event.cancelable) event.preventDefault();
}

function handleWheel(event) {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  const sensitivity = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 0.01 : 0.1;
  zoomView(Math.exp(clamp(-event.deltaY * sensitivity, -0.4, 0.4)), getScreenPoint(event));
}

// Handles the buttons of `render_puzzle_button`, anywhere on the page.
function handlePuzzleButtonClick(event) {
  const puzzleId = event.target.dataset?.puzzle;
  const box = puzzleId && boxes.find(({ puzzle }) => `${puzzle ?? "unplaced"}` === puzzleId);
  if (!box) return;
  selectBox(box);
  viewer.focus({ preventScroll: true });
  getElement("view").scrollIntoView({ block: "nearest" });
}

function handleResize() {
  if (view.isFitted) fitAllBoxes();
  scheduleRedraw();
}

addEventListener("load", () => {
  fitAllBoxes();
  updateLegend();
  for (const [id, runAction] of Object.entries(ACTIONS_BY_BUTTON_ID)) addHandler(getElement(id), "click", runAction);
  addHandler(getElement("overlay"), "change", updateLegend);
  getElement("opacity").addEventListener("input", scheduleRedraw);
  addHandler(viewer, "keydown", handleKeyDown);
  addHandler(viewer, "pointerdown", handlePointerDown);
  addHandler(viewer, "pointermove", handlePointerMove);
  addHandler(viewer, "pointerup", handlePointerUp);
  addHandler(viewer, "pointerleave", () => (targets.hovered = null));
  addHandler(viewer, "pointercancel", (event) => activePointers.delete(event.pointerId));
  addHandler(viewer, "touchmove", handleTouchMove);
  addHandler(viewer, "wheel", handleWheel);
  addHandler(document, "click", handlePuzzleButtonClick);
  new ResizeObserver(handleResize).observe(viewer);
});
