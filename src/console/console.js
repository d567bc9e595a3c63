// Everything reaches the page through `element`, which makes text nodes and never parses markup.

const REFRESH_MS = 5000;
const MAX_CHANGES = 20;
const main = document.querySelector("main");

function element(name, properties, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

const link = (text, route) => element("a", { href: `#${new URLSearchParams(route)}` }, text);
const traceLink = (id, source) => (id == null ? "–" : link(id, { view: "trace", id, source }));
const tag = (name) => element("span", { className: `tag ${name}` }, name);
const note = (text) => element("p", { className: "faint" }, text);
const problem = (text) => element("p", { className: "problem" }, text);
const time = (iso) => (iso ? element("time", { title: iso }, iso.slice(0, 19).replace("T", " ")) : "–");
const number = (count) => count?.toLocaleString("en") ?? "unknown";
const card = (title, ...content) => element("section", {}, element("h2", {}, title), content);
const titled = (title, content) => content && [element("h3", {}, title), content];
const text = (title, content) => content != null && titled(title, element("pre", {}, content));

function facts(values) {
  const fact = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  return element("dl", {}, Object.entries(values).map(fact));
}

function table(header, rows) {
  const row = (name, cells) => element("tr", {}, cells.map((cell) => element(name, {}, cell)));
  return rows.length > 0 && element("table", {}, row("th", header), rows.map((cells) => row("td", cells)));
}

function bars(counts) {
  const most = Math.max(1, ...counts);
  const bar = (count) => {
    const node = element("span", { title: `${number(count)} a minute` });
    node.style.height = `${(100 * count) / most}%`;
    return node;
  };
  return [
    element("div", { className: "bars" }, counts.map(bar)),
    note(`Deliveries in each minute of the last hour; at most ${number(Math.max(...counts))}`),
  ];
}

function sourceCard(source) {
  const outcomes = Object.entries(source.outcomes).map(([name, count]) => [tag(name), ` ${number(count)} `]);
  const failing = source.queues.filter((queue) => queue.last_error);
  const { paused, stalled, waiting_rows: waiting } = source;
  return card(
    [source.name, " ", tag(paused ? "paused" : (stalled?.cause ?? "active"))],
    paused && problem(paused),
    stalled && stalled.cause !== "paused" && problem(stalled.reason),
    failing.map((queue) => problem(`Retrying calls of ${queue.name}: ${queue.last_error}`)),
    facts({
      ...(stalled && { "Stalled since (UTC)": time(stalled.since) }),
      Lag: number(source.lag),
      "Last event (UTC)": [time(source.last_event_at), " ", source.last_event_id && traceLink(source.last_event_id, source.name)],
      "Dead letters": link(number(source.dead_letters), { view: "letters", source: source.name }),
      Jobs: number(source.queues.reduce((sum, queue) => sum + queue.waiting, 0)),
      "Waiting rows": number(waiting.count),
      ...(waiting.oldest_since && { "Oldest waits since (UTC)": time(waiting.oldest_since) }),
      "Last 24 hours": outcomes.length ? outcomes : "–",
    }),
    bars(source.per_minute),
  );
}

const letterTable = (letters) =>
  table(
    ["Letter", "Failed (UTC)", "Source", "Event", "Step", "Reason"],
    letters.map(({ id, failed_at, source, event_id, step, reason }) => [
      link(id, { view: "letter", id }), time(failed_at), source, traceLink(event_id, source), step, reason,
    ]),
  );

function unfinished({ jobs, dead_letters, waiting_rows }) {
  const row = (job) => [job.queue, job.event_id, job.attempts, job.run_at ? time(job.run_at) : "after an earlier job", job.last_error];
  const waiting = (one) => [one.table, time(one.since), one.awaits];
  return [
    titled("Waiting rows", table(["Table", "Since (UTC)", "Waits for"], waiting_rows.map(waiting))),
    titled("Jobs", table(["Queue", "Event", "Attempts", "Next (UTC)", "Last error"], jobs.map(row))),
    titled("Dead letters", letterTable(dead_letters)),
  ];
}

function eventCard(event) {
  const { ledger, source } = event;
  const deliveries = event.deliveries.map((one) => [time(one.received_at), one.partition, one.offset]);
  return card(
    ["Event ", event.id, " ", ledger && tag(ledger.outcome)],
    facts({ Source: source, ...(ledger && { Type: ledger.type, Record: traceLink(ledger.record_key, source), "Received (UTC)": time(ledger.received_at) }) }),
    element("p", {}, event.reason),
    titled("Deliveries", table(["Received (UTC)", "Partition", "Offset"], deliveries)),
    ledger && !event.has_all_deliveries && note("There may be later duplicates; hookgate trace --search reads further."),
    unfinished(event),
    text("Body", event.body),
  );
}

function changes({ shape, differences }) {
  if (shape === "delete") return "deletes the record";
  const change = ({ pointer, before, after }) =>
    element("div", { className: "change" }, `${pointer} `, before && element("del", {}, before), " ", after && element("ins", {}, after));
  const more = differences?.length - MAX_CHANGES;
  return [differences?.slice(0, MAX_CHANGES).map(change), more > 0 && note(`and ${more} more`)];
}

function recordCard(history) {
  const { row, source } = history;
  const flags = row?.erased ? ["erased"] : ["deleted", "ambiguous"].filter((flag) => row?.[flag]);
  const step = (one) => [time(one.received_at), traceLink(one.id, source), one.type, one.version, tag(one.outcome), changes(one)];
  return card(
    ["Record ", history.key, flags.map((flag) => [" ", tag(flag)])],
    facts({ Source: source, ...(row && !row.erased && { Version: row.version, "Made by": traceLink(row.event_id, source), "Changed (UTC)": time(row.updated_at) }) }),
    titled("History", table(["Received (UTC)", "Event", "Type", "Version", "Outcome", "Changes"], history.events.map(step))),
    history.has_earlier_events && note("It has earlier events; hookgate trace --history shows them."),
    unfinished(history),
    text("State", row?.state),
  );
}

const views = {
  status: ({ problems, sources, consumers }) => [problems.map(problem), sources.map(sourceCard), note(`Consumers: ${number(consumers)}`)],
  trace: ({ events, records }) =>
    events.length + records.length ? [events.map(eventCard), records.map(recordCard)] : card("Nothing found", note("No event or record has that ID.")),
  letters: (letters) => card("Latest dead letters", letterTable(letters) || note("There are none.")),
  letter: (letter) =>
    letter
      ? card(`Dead letter ${letter.id}`, letterTable([letter]), text("Body", letter.body), titled("Headers", table(["Name", "Value"], Object.entries(letter.headers))))
      : card("Nothing found", note("That letter has been redriven or discarded.")),
};

function onSubmit(form, use) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    use(form.elements.text.value.trim());
  });
  return form;
}

function tokenCard(wasRefused) {
  const input = element("input", { name: "text", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", ariaLabel: "Token" });
  const form = onSubmit(element("form", {}, input, element("button", {}, "Open")), (token) => {
    sessionStorage.setItem("token", token);
    show();
  });
  return card("Token needed", wasRefused && problem("That token is wrong."), note("It is consumer.console_token in the config."), form);
}

/** The page's route. A token in it moves to this tab's storage, and out of the address bar. */
function takeRoute() {
  const route = new URLSearchParams(location.hash.slice(1).replaceAll(/(?<=token=[^&]*)\+/g, "%2B"));
  if (route.has("token")) {
    sessionStorage.setItem("token", route.get("token"));
    route.delete("token");
    history.replaceState(null, "", `#${route}`);
  }
  if (!Object.hasOwn(views, route.get("view"))) route.set("view", "status");
  return route;
}

let latest = 0;
let refresh;

async function show() {
  const [route, turn, token] = [takeRoute(), ++latest, sessionStorage.getItem("token")];
  clearTimeout(refresh);
  let content;
  let response;
  try {
    response = await fetch(`api?${route}`, { headers: { Authorization: `Bearer ${token ?? ""}` } });
    if (response.status === 401) content = tokenCard(token != null);
    else content = response.ok ? views[route.get("view")](await response.json()) : problem(await response.text());
  } catch (error) {
    content = problem(`The consumer does not answer: ${error.message}`);
  }
  if (turn !== latest) return;
  main.replaceChildren(element("div", {}, content));
  if (route.get("view") === "status" && response?.status !== 401) refresh = setTimeout(show, REFRESH_MS);
}

onSubmit(document.querySelector("#search"), (id) => (location.hash = new URLSearchParams({ view: "trace", id })));
addEventListener("hashchange", show);
show();
