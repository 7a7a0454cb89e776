// The server writes times in Brasília's zone. This rewrites them in the reader's.
const { locale } = document.documentElement.dataset;
const hour = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const minute = { ...hour, year: "numeric", month: locale === "pt-BR" ? "2-digit" : "short", day: "2-digit" };
const formats = {
  hour: new Intl.DateTimeFormat(locale, hour),
  minute: new Intl.DateTimeFormat(locale, minute),
  second: new Intl.DateTimeFormat(locale, { ...minute, second: "2-digit" }),
};

for (const time of document.querySelectorAll("time")) {
  time.textContent = formats[time.dataset.style].format(new Date(time.dateTime));
}
document.getElementById("zone")?.replaceChildren(formats.hour.resolvedOptions().timeZone);
