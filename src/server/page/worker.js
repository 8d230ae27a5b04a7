// Opens the installed page while the server is off, from the files that page.js kept. The server's own always come first.
addEventListener("fetch", (event) => {
  const { request } = event;
  if (!["document", "script", "style"].includes(request.destination)) return;
  event.respondWith(fetch(request).catch(async () =>
    (await caches.match(request, { ignoreVary: true })) ?? Response.error()));
});
addEventListener("install", () => skipWaiting());
