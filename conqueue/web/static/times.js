// Rewrites the server's UTC times for the reader's zone.
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY = { day: "numeric", month: "short" };
const format = (options) => new Intl.DateTimeFormat(undefined, { ...CLOCK, ...options }).format;
const FORMS = {
  clock: format({ weekday: "short", timeZoneName: "short" }),
  short: format({ ...DAY, second: "2-digit" }),
  long: format({ ...DAY, year: "numeric", second: "2-digit", timeZoneName: "short" }),
};

export function localize(page) {
  for (const time of page.querySelectorAll("time[datetime]")) {
    const moment = new Date(time.dateTime);
    time.title = FORMS.long(moment);
    if (time.dataset.form) time.textContent = FORMS[time.dataset.form](moment);
  }
}
