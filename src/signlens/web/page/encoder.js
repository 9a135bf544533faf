// A worker that encodes JPEGs. On the main thread, the browser would defer encoding to idle time.

const canvas = new OffscreenCanvas(1, 1);
const context = canvas.getContext("2d", { alpha: false, willReadFrequently: true });

onmessage = async ({ data: { frame, quality, maxSize }, ports: [port] }) => {
  const scale = Math.min(1, maxSize / Math.max(frame.width, frame.height));
  const [width, height] = [Math.round(scale * frame.width), Math.round(scale * frame.height)];
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context.drawImage(frame, 0, 0, width, height);
  frame.close();
  const jpeg = await (await canvas.convertToBlob({ type: "image/jpeg", quality })).arrayBuffer();
  port.postMessage(jpeg, [jpeg]);
};
