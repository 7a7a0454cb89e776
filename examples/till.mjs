// A till that has just submitted an NFC-e, and says whether the goods may leave. Node 18.3 or later, and no packages.
//
//     FISCALSTREAM_API_TOKEN=... node examples/till.mjs shop 7001 SALE-1
//
// It prints a line that starts with "release" or "hold" for each answer, and the latest line counts.
// Exit status: 0, authorized and released; 1, held, or an error; 2, no final answer in time.
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";

const { FISCALSTREAM_API_URL: api = "http://127.0.0.1:6066", FISCALSTREAM_API_TOKEN: token } = process.env;
const { values, positionals } = parseArgs({
  options: { seconds: { type: "string" }, after: { type: "string" } },
  allowPositionals: true,
});
const deadline = Date.now() + 1000 * (values.seconds ?? 120);
const secondsLeft = () => Math.max(0, deadline - Date.now()) / 1000;

// An offline note is yet to reach SEFAZ, and a rejected one may be corrected and sent again.
const NOT_FINAL = ["contingency_pending", "rejected"];

/** The note once there is news of it after that version, or null when the time is up. */
async function news(subject, after) {
  while (secondsLeft() > 0) {
    const wait = Math.min(secondsLeft(), 30);
    let answer, body;
    try {
      answer = await fetch(`${api.replace(/\/+$/, "")}/v1/documents/${subject}?wait=${wait}&after=${after}`, {
        headers: { Authorization: `Bearer ${token}` },
        signal: AbortSignal.timeout(Math.ceil(1000 * (wait + 5))), // a dead connection says nothing
      });
      body = await answer.text();
    } catch (error) {
      console.error(`No answer: ${error.cause?.message ?? error.name}`);
      await sleep(1000);
      continue;
    }
    if (answer.status === 200) return JSON.parse(body);
    if ([502, 503, 504].includes(answer.status)) {
      await sleep(1000 * Math.min(Number(answer.headers.get("Retry-After")) || 1, secondsLeft()));
    } else if (answer.status !== 204) {
      throw new Error(`Fiscalstream answered ${answer.status}: ${body}`);
    }
  }
  return null;
}

async function main() {
  if (positionals.length !== 3 || !token || !(secondsLeft() > 0)) {
    throw new Error("Set FISCALSTREAM_API_TOKEN, and run: till.mjs APP COMPANY ID [--seconds 120] [--after VERSION]");
  }
  const [app, company, id] = positionals;
  const subject = [app, "nfce", company, id].map(encodeURIComponent).join("/");
  let after = values.after ?? 0;
  for (let note; (note = await news(subject, after)); after = note.version) {
    // Go by the clearance, never by the status: an authorized note with a flag is held.
    console.log(`${note.clearance}: ${[note.status, ...note.flags].join(" ")}, version ${note.version}`);
    if (note.reason) console.error(`Reason: ${JSON.stringify(note.reason)}`);
    if (!NOT_FINAL.includes(note.status)) return note.clearance === "release" ? 0 : 1;
  }
  console.error("No final answer in time");
  return 2;
}

process.exitCode = await main().catch((error) => {
  console.error(error.message);
  return 1;
});
