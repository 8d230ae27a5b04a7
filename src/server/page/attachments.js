// An attachment is {id, name, kind, data}: an "image" has a data URL, and a "text" its text.
import { apiJson } from "./api.js";
import { element, icon } from "./dom.js";
import { newId } from "./store.js";

const MOST_PIXELS = 2e6; // more than a projector reads by default, in about half a megabyte

export const imagesOf = (message) => message.attachments?.filter(({ kind }) => kind === "image") ?? [];
export const textsOf = (message) => message.attachments?.filter(({ kind }) => kind === "text") ?? [];

// Done once, so that each turn sends the same bytes and the prompt cache knows them.
async function shrink(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error("this browser cannot read the image; save it as JPEG or PNG");
  });
  const scale = Math.min(1, Math.sqrt(MOST_PIXELS / (bitmap.width * bitmap.height)));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.floor(side * scale)));
  const canvas = element("canvas", { width, height });
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, width, height);
  pen.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return canvas.toDataURL("image/jpeg", 0.9);
}

export async function readAttachment(file, model) {
  const { name, type } = file;
  if (type.startsWith("image/") && type !== "image/svg+xml")
    return { id: newId(), name, kind: "image", data: await shrink(file) };
  const { text } = await apiJson(`attachments?${new URLSearchParams({ name, model })}`, { body: file });
  return { id: newId(), name, kind: "text", data: text };
}

export function attachmentNode({ name, kind, data }) {
  if (kind === "image") return element("img", { src: data, alt: name });
  return element("span", { className: "chip" }, icon("file"), element("span", {}, name));
}
