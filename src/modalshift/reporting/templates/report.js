"use strict";

function build(viewer) {
  const strip = JSON.parse(viewer.firstElementChild.textContent);
  viewer.replaceChildren(document.getElementById("viewer").content.cloneNode(true));
  const [svg, image, slider, caption] = ["svg", "image", "input", "output"].map(
    (tag) => viewer.querySelector(tag),
  );
  svg.setAttribute("viewBox", `0 0 ${strip.side} ${strip.side}`);
  image.setAttribute("width", strip.side);
  image.setAttribute("height", strip.side * strip.numbers.length);
  image.setAttribute("href", strip.picture);
  slider.max = strip.numbers.length - 1;

  function show(wanted) {
    slider.value = wanted; // the slider keeps it in range
    const place = slider.valueAsNumber;
    image.setAttribute("y", -place * strip.side);
    svg.querySelectorAll("path").forEach((path, n) => path.setAttribute("d", strip.outlines[place][n]));
    caption.value = `slice ${strip.numbers[place]} of ${strip.total}`;
  }
  function step(event, way) {
    if (!way) return;
    event.preventDefault();
    show(slider.valueAsNumber + way);
  }
  const ways = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 };
  slider.addEventListener("input", () => show(slider.value));
  svg.addEventListener("keydown", (event) => step(event, ways[event.key]));
  // Only a picture that was clicked takes the wheel; otherwise the page could not be scrolled.
  svg.addEventListener("wheel", (event) => {
    if (document.activeElement === svg) step(event, Math.sign(event.deltaY));
  }, { passive: false });
  show(strip.first);
}

const cards = document.querySelectorAll(".card");
const nearby = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearby.unobserve(target);
    target.querySelectorAll(".viewer:has(script)").forEach(build);
  }
}, { rootMargin: "800px" });
cards.forEach((card) => nearby.observe(card));

document.getElementById("outlines")?.addEventListener("change", (event) => {
  document.body.classList.toggle("bare", !event.target.checked);
});
document.getElementById("find")?.addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const card of cards) {
    card.hidden = !card.querySelector("h3").textContent.toLowerCase().includes(wanted);
  }
});
