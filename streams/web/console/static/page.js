// What every page does by script. Each works without it.
const { locale } = document.documentElement.dataset;
const hour = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const minute = { ...hour, year: "numeric", month: locale === "pt-BR" ? "2-digit" : "short", day: "2-digit" };
const formats = {
  hour: new Intl.DateTimeFormat(locale, hour),
  clock: new Intl.DateTimeFormat(locale, { ...hour, second: "2-digit" }),
  minute: new Intl.DateTimeFormat(locale, minute),
  second: new Intl.DateTimeFormat(locale, { ...minute, second: "2-digit" }),
};

// The server writes times in Brasília's zone. This rewrites them in the reader's.
function localize(page) {
  for (const time of page.querySelectorAll("time[data-style]")) {
    time.textContent = formats[time.dataset.style].format(new Date(time.dateTime));
  }
}
localize(document);
document.getElementById("zone")?.replaceChildren(formats.hour.resolvedOptions().timeZone);

// Back brings a form as it was left, which is not what its list shows.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of document.querySelectorAll("form:not([method])")) form.reset();
});

document.addEventListener("change", ({ target }) => {
  if (target.matches(".tick-all")) for (const box of target.form.querySelectorAll(".tick")) box.checked = target.checked;
});
document.addEventListener("click", ({ target }) => target.closest(".go-back") && history.back());
document.documentElement.classList.add("has-script");
document.documentElement.classList.toggle("has-history", history.length > 1);
