/**
 * @typedef {Node | string | null | undefined | false} Child
 * @typedef {{version: string, produced_bytes: number, fetched_bytes: number}} Counters
 * @typedef {{id: number, address: string?, rack: string?, problem: string?, leaders: number, replicas: number,
 *   bytes: number?, disk_bytes: number?, free_bytes: number?, node: Counters?}} Broker
 * @typedef {{id: string, controller: number, brokers: Broker[], topics: number, partitions: number,
 *   under_replicated: number, leaderless: number}} Cluster
 * @typedef {{name: string, internal: boolean, partitions: number, replicas: number, records: number,
 *   most_records: number, bytes: number, under_replicated: number}} Topic
 * @typedef {{partition: number, leader: number?, replicas: number[], isr: number[], start: number?, end: number?,
 *   bytes: number?}} Partition
 * @typedef {string | {base64: string} | null} Payload
 * @typedef {{partition: number, offset: number, timestamp: number, key: Payload, value: Payload,
 *   headers: [string, Payload][], cut_from?: number}} Message
 * @typedef {{id: string, state: string, protocol: string, assignor: string, members: number,
 *   lag: number}} GroupRow
 * @typedef {{id: string, client_id: string, host: string}} Member
 * @typedef {{topic: string, partition: number, owner: string?, committed: number?, end: number?, lag: number?,
 *   lag_seconds: number?}} Progress
 * @typedef {{topic: string, partitions: number[], from: string?, to: string?}} Move
 * @typedef {{generation: number, members: number, started_ms: number, took_ms: number, causes: string[],
 *   cause_count: number, waited_for: [string, number][], moves: Move[], moved_partitions: number}} Rebalance
 * @typedef {{coordinator: number, protocol: string, reads_topics: boolean, state: string, assignor: string,
 *   members: Member[], partitions: Progress[], lag: number, history: Rebalance[]?}} Group
 * @typedef {{kind: string, urgent: boolean, subject: string, evidence: string, fix: string}} Finding
 * @typedef {{nodes: Node[], every: number, load: (signal: AbortSignal) => Promise<void>}} Page
 */
/**
 * @template T
 * @typedef {{title: string, value: (row: T) => string | number | null, show?: (row: T) => Child | Child[],
 *   numeric?: boolean}} Column
 */

const MAX_SAMPLES = 150, MAX_BARS = 200, MAX_CHIPS = 48, MAX_RECORDS = 300;
/** The API reads no more than this many partitions at once. */
const MAX_PARTITIONS = 100;

// Formats

/** @typedef {(value: number?) => string} Format */
const grouped = new Intl.NumberFormat('en'), short = new Intl.NumberFormat('en', { notation: 'compact' });
/** @type {Format} */
const count = (value) => value === null ? '–' : grouped.format(value);
/** @type {Format} */
const bytes = (value) => {
  if (value === null) return '–';
  const power = Math.max(0, Math.min(5, Math.floor(Math.log10(value / 0.9995) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}`;
};
/** @type {Format} */
const duration = (seconds) => {
  if (seconds === null) return '–';
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  const [size, unit] = seconds < 120 ? [1, 's'] : seconds < 7200 ? [60, 'min'] : seconds < 172800 ? [3600, 'h']
    : [86400, 'd'];
  return `${Number((seconds / size).toFixed(1))} ${unit}`;
};
/** Swedish dates are in ISO order. @param {number} ms */
const time = (ms) => ms < 0 || ms > 8.64e15 ? '–' : new Date(ms).toLocaleString('sv');
/** @param {number} ms */
const clock = (ms) => time(ms).slice(-8);
/** @type {(amount: number, noun: string) => string} */
const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? '' : 's'}`;
/** @param {(number | null)[]} values */
const sum = (values) => values.reduce((/** @type {number} */ all, it) => all + (it ?? 0), 0);
/** @param {(number | null)[]} values */
const most = (values) => values.reduce((/** @type {number} */ all, it) => Math.max(all, it ?? 0), 0);

/** @template T, K @param {T[]} items @param {(item: T) => K} key @returns {Map<K, T[]>} */
function groupBy(items, key) {
  const groups = new Map();
  for (const it of items) (groups.get(key(it)) ?? groups.set(key(it), []).get(key(it))).push(it);
  return groups;
}

// Elements

/**
 * Strings among the children become text nodes.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {string | Record<string, string>} [attributes] or only the class @param {Child[]} children
 */
function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag), all = typeof attributes === 'string' ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(all)) if (value) node.setAttribute(name, value);
  node.append(...children.filter((it) => it !== null && it !== undefined && it !== false));
  return node;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {(Node | string)[]} children */
function svg(tag, attributes, ...children) {
  const node = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/**
 * Edits the children in place, which keeps focus and selection. It is only for nodes without listeners.
 * @param {Element} parent @param {Node[]} wanted
 */
function patch(parent, ...wanted) {
  const present = [...parent.childNodes];
  present.slice(wanted.length).forEach((it) => it.remove());
  wanted.forEach((next, at) => {
    const old = present[at];
    if (!old) parent.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old instanceof Element && old.cloneNode().isEqualNode(next.cloneNode())) patch(old, ...next.childNodes);
    else old.replaceWith(next);
  });
}

/**
 * Draws each item once and leaves its node alone, so that it stays open while others arrive.
 * @template T @param {(item: T) => string} key @param {(item: T) => Element} draw
 */
function keyed(key, draw) {
  const node = el('div');
  let known = /** @type {Map<string, Element>} */ (new Map());
  /** @param {T[]} items */
  const show = (items) => {
    const next = new Map(items.map((it) => [key(it), known.get(key(it)) ?? draw(it)]));
    known.forEach((child, id) => next.has(id) || child.remove());
    [...next.values()].forEach((it, at) => node.children[at] === it || node.insertBefore(it, node.children[at]));
    known = next;
  };
  return { node, show };
}

/** @type {(page: string, name: string, more?: Record<string, string>) => string} */
const href = (page, name, more) => `#/${page}?${new URLSearchParams({ name, ...more })}`;
/** @type {(page: string, name: string) => HTMLElement} */
const link = (page, name) => el('a', { href: href(page, name) }, name);
/** @type {(text: string, tone?: string) => HTMLElement} */
const badge = (text, tone = '') => el('span', `badge ${tone}`, text);
/** @type {(title: string, ...more: Child[]) => HTMLElement} */
const heading = (title, ...more) => el('header', '', el('h2', '', title), ...more);
/** @type {(...entries: [string, string][]) => HTMLElement} */
const legend = (...entries) => el('div', 'legend', ...entries.flatMap(([kind, it]) => [el('i', `cell ${kind}`), it]));
/** @type {(label: string, value: string, tone?: string | false) => HTMLElement} */
const stat = (label, value, tone) => el('div', '', el('dt', '', label), el('dd', tone || '', value));
/** @type {(label: string, onclick: () => void) => HTMLButtonElement} */
const button = (label, onclick) => Object.assign(el('button', { type: 'button' }, label), { onclick });

/** @param {number} share @param {string} [tone] */
function meter(share, tone = '') {
  const fill = el('i');
  fill.style.width = `${Math.round(100 * Math.min(1, share || 0))}%`;
  return el('span', `meter ${tone}`, fill);
}

/**
 * A card with a filter and pages, so that only a few of its rows are ever in the document.
 * @template T
 * @param {{title: string, empty: string, size: number, body: Node, extra?: Node, text: (row: T) => string,
 *   show: (rows: T[]) => void, arrange?: (rows: T[]) => T[]}} options
 */
function paged({ title, empty, size, body, extra, text, show, arrange = (rows) => rows }) {
  let all = /** @type {T[]} */ ([]), page = 0;
  const filter = el('input', { type: 'search', placeholder: 'Filter', 'aria-label': `Filter: ${title}` });
  const [back, forth] = [button('Previous', () => turn(page - 1)), button('Next', () => turn(page + 1))];
  const range = el('span'), nothing = el('p', 'empty'), scroll = el('div', 'scroll', body);
  const footer = el('footer', '', range, back, forth);
  /** @param {number} to */
  function turn(to) {
    const needle = filter.value.trim().toLowerCase();
    const rows = arrange(all.filter((it) => !needle || text(it).toLowerCase().includes(needle)));
    page = Math.max(0, Math.min(to, Math.ceil(rows.length / size) - 1));
    const first = page * size, end = Math.min(rows.length, first + size);
    show(rows.slice(first, end));
    range.textContent = `${count(first + 1)}–${count(end)} of ${count(rows.length)}`;
    nothing.textContent = all.length ? 'Nothing matches the filter.' : empty;
    [back.disabled, forth.disabled, footer.hidden] = [page === 0, end === rows.length, rows.length <= size];
    [scroll.hidden, nothing.hidden, filter.hidden] = [!rows.length, rows.length > 0, all.length < 6 && !filter.value];
  }
  filter.oninput = () => turn(0);
  /** @param {T[]} rows */
  const set = (rows) => { all = rows; turn(page); };
  return { node: el('section', 'card', heading(title, extra, filter), scroll, nothing, footer), set, turn };
}

const collator = new Intl.Collator('en', { numeric: true });
/** @type {(a: string | number | null, b: string | number | null) => number} */
const compare = (a, b) => typeof a === 'string' ? collator.compare(a, String(b)) : (a ?? -1) - Number(b ?? -1);

/** @template T @param {string} title @param {string} empty @param {Column<T>[]} columns @param {Node} [extra] */
function table(title, empty, columns, extra) {
  let by = -1, sign = 1;
  const body = el('tbody'), align = columns.map((it) => it.numeric ? 'number' : '');
  const heads = columns.map((it, at) => el('th', align[at], button(it.title, () => sort(at))));
  /** @param {T} row */
  const draw = (row) => el('tr', '', ...columns.map((it, at) =>
    el('td', align[at], ...[it.show ? it.show(row) : String(it.value(row) ?? '') || '–'].flat())));
  const list = paged({
    title, empty, extra, size: 25, body: el('table', '', el('thead', '', el('tr', '', ...heads)), body),
    text: (/** @type {T} */ row) => columns.map((it) => it.numeric ? '' : it.value(row)).join('\n'),
    show: (rows) => patch(body, ...rows.map(draw)),
    arrange: (rows) => by < 0 ? rows : rows.sort((a, b) => sign * compare(columns[by].value(a), columns[by].value(b))),
  });
  /** @param {number} at */
  function sort(at) {
    [by, sign] = [at, by === at ? -sign : columns[at].numeric ? -1 : 1];
    heads.forEach((it) => it.removeAttribute('aria-sort'));
    heads[at].setAttribute('aria-sort', sign > 0 ? 'ascending' : 'descending');
    list.turn(0);
  }
  return list;
}

/** @template T @param {string} title @param {(row: T) => number?} value @param {Format} format @returns {Column<T>} */
const numeric = (title, value, format = count) => ({ title, value, numeric: true, show: (it) => format(value(it)) });

// Charts, whose marks are on a plane of 100 by 100

/** A round top for an axis, whose half is whole too. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * ([unit > 1 ? 1 : 2, 2, 4, 6, 8].find((it) => it * unit >= value) ?? 10);
}

/** @param {string} title @param {string[]} ys @param {string[]} xs @param {Node[]} marks */
function chart(title, ys, xs, marks) {
  const [y, x] = [ys, xs].map((labels) => labels.map((it) => el('span', '', it)));
  const plane = { viewBox: '0 0 100 100', preserveAspectRatio: 'none', role: 'img', 'aria-label': title };
  const plot = svg('svg', plane, svg('path', { class: 'grid', d: 'M0 0H100M0 50H100M0 100H100' }), ...marks);
  return el('div', 'chart', el('div', 'axis y', ...y), plot, el('div', 'axis x', ...x));
}

/** @param {string} title @param {string} tone @param {(value: number) => string} format */
function timeChart(title, tone, format) {
  const node = el('section', `card ${tone}`), samples = /** @type {{at: number, value: number}[]} */ ([]);
  /** @param {number?} value */
  function add(value) {
    const now = Date.now();
    if (value !== null && samples.push({ at: now, value }) > MAX_SAMPLES) samples.shift();
    const span = Math.max(30_000, now - (samples[0]?.at ?? now)), top = ceiling(most(samples.map((it) => it.value)));
    const xs = samples.map((it) => 100 - 100 * (now - it.at) / span);
    const line = samples.map((it, at) => `${xs[at].toFixed(2)} ${(100 - 100 * it.value / top).toFixed(2)}`).join('L');
    const probes = samples.map((it, at) => {
      const x = xs[at - 1] ?? xs[at], tip = svg('title', {}, `${clock(it.at)}: ${format(it.value)}`);
      return svg('rect', { class: 'probe', x, width: Math.max(0, xs[at] - x), height: 100 }, tip);
    });
    const marks = !line ? [] : [svg('path', { class: 'area', d: `M${line}V100H${xs[0]}z` }),
      svg('path', { class: 'line', d: `M${line}h0` }), ...probes];
    patch(node, heading(title, el('b', 'reading', value === null ? '–' : format(value))),
      chart(title, [top, top / 2, 0].map(format), [now - span, now - span / 2, now].map(clock), marks));
  }
  return { node, add };
}

/** Neighbours share the bar of their largest, so that a hot partition still shows. @param {Partition[]} partitions */
function skewChart(partitions) {
  const step = Math.ceil(partitions.length / MAX_BARS), sizes = partitions.map(recordsIn);
  const top = ceiling(most(sizes)), mean = sum(sizes) / sizes.length;
  const buckets = [...groupBy(partitions, (it) => Math.floor(it.partition / step)).values()];
  const slot = 100 / buckets.length, width = Math.min(slot * 0.76, 8);
  const bars = buckets.map((bucket, at) => {
    const largest = bucket.reduce((a, b) => compare(recordsIn(a), recordsIn(b)) < 0 ? b : a);
    const size = recordsIn(largest) ?? 0, height = 100 * size / top, x = (at + 0.5) * slot - width / 2;
    return svg('rect', { class: size > 2 * mean ? 'warn' : 'accent', x, y: 100 - height, width, height },
      svg('title', {}, `Partition ${largest.partition}: ${plural(size, 'record')}`));
  });
  const note = `Records in each partition${step > 1 ? `; a bar is the largest of ${step}` : ''}`;
  const xs = sizes.length > 32 ? [0, sizes.length - 1] : partitions.map((it) => it.partition);
  const plot = chart(note, [top, top / 2, 0].map(short.format), xs.map(String), bars);
  plot.classList.toggle('bars', sizes.length <= 32);
  return [heading('Partition skew', el('small', '', note)), plot];
}

// Pages

/** @param {string} path @param {Record<string, string>} query @param {AbortSignal} signal @returns {Promise<any>} */
async function get(path, query, signal) {
  // A login in the page's own address would make fetch refuse a relative one.
  const url = new URL(`api/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(url, { signal }).catch(() => { throw new Error('The node does not answer.'); });
  if (!response.ok) throw new Error((await response.text()).trim() || `HTTP status ${response.status}`);
  return response.json();
}

/** @type {(path: string, name: string?, ms: number, nodes: Node[], show: (data: any) => void) => Page} */
const polling = (path, name, ms, nodes, show) =>
  ({ nodes, every: ms, load: (signal) => get(path, name === null ? {} : { name }, signal).then(show) });

/** @param {Broker} it */
const diskUse = (it) => it.disk_bytes && it.free_bytes !== null ? 1 - it.free_bytes / it.disk_bytes : null;
/** @param {Broker} it */
const brokerState = (it) => it.address === null ? 'Down' : it.problem === null ? 'Up' : 'Unreachable';

/** @returns {Page} */
function overviewPage() {
  let controller = -1, before = /** @type {Map<number, Counters?>} */ (new Map()), beforeAt = 0;
  const stats = el('dl', 'stats'), id = el('small', 'mono'), rate = (/** @type {number} */ it) => `${bytes(it)}/s`;
  const produced = timeChart('Produced', 'accent', rate), fetched = timeChart('Fetched', 'second', rate);
  const brokers = table('Brokers', 'There are no brokers.', /** @type {Column<Broker>[]} */ ([
    { title: 'ID', value: (it) => it.id,
      show: (it) => [el('b', '', String(it.id)), it.id === controller && badge('controller', 'second')] },
    { title: 'State', value: brokerState, show: (it) =>
      [badge(brokerState(it), brokerState(it) === 'Up' ? 'good' : 'bad'), it.problem && el('small', '', it.problem)] },
    { title: 'Address', value: (it) => it.address }, { title: 'Rack', value: (it) => it.rack ?? '' },
    { title: 'Version', value: (it) => it.node?.version ?? '' },
    numeric('Leaders', (it) => it.leaders), numeric('Replicas', (it) => it.replicas),
    numeric('Size', (it) => it.bytes, bytes),
    { title: 'Disk', numeric: true, value: diskUse, show: (it) => diskUse(it) === null ? '–'
      : [`${bytes(it.free_bytes)} free`, meter(Number(diskUse(it)), Number(diskUse(it)) > 0.9 ? 'bad' : '')] },
  ]), id);
  const nodes = [stats, el('div', 'pair', produced.node, fetched.node), brokers.node];
  return polling('cluster', null, 1000, nodes, (/** @type {Cluster} */ cluster) => {
    const now = performance.now(), up = cluster.brokers.filter((it) => brokerState(it) === 'Up').length;
    /** Each broker is compared with itself, since one that restarts counts from zero again. */
    const rateOf = (/** @type {'produced_bytes' | 'fetched_bytes'} */ key) => {
      const grown = cluster.brokers.flatMap((it) => {
        const old = before.get(it.id);
        return old && it.node ? [Math.max(0, it.node[key] - old[key])] : [];
      });
      return grown.length ? Math.round(1000 * sum(grown) / (now - beforeAt)) : null;
    };
    produced.add(rateOf('produced_bytes'));
    fetched.add(rateOf('fetched_bytes'));
    [before, beforeAt, controller] = [new Map(cluster.brokers.map((it) => [it.id, it.node])), now, cluster.controller];
    patch(id, new Text(`Cluster ${cluster.id}`));
    patch(stats, stat('Brokers up', `${up} of ${cluster.brokers.length}`, up < cluster.brokers.length && 'bad'),
      stat('Topics', count(cluster.topics)), stat('Partitions', count(cluster.partitions)),
      stat('Under-replicated', count(cluster.under_replicated), cluster.under_replicated > 0 && 'warn'),
      stat('Without a leader', count(cluster.leaderless), cluster.leaderless > 0 && 'bad'));
    brokers.set(cluster.brokers);
  });
}

/** The largest partition against the mean. @param {Topic} it */
const skew = (it) => it.records ? it.most_records * it.partitions / it.records : null;
/** @type {Format} */
const times = (value) => value === null ? '–' : `${value.toFixed(1)}×`;

/** @returns {Page} */
function topicsPage() {
  const stats = el('dl', 'stats');
  const list = table('All topics', 'There are no topics yet.', /** @type {Column<Topic>[]} */ ([
    { title: 'Name', value: (it) => it.name, show: (it) => [link('topic', it.name), it.internal && badge('internal')] },
    { title: 'Health', value: (it) => it.under_replicated ? `${it.under_replicated} under-replicated` : 'In sync',
      show: (it) => it.under_replicated ? badge(`${count(it.under_replicated)} under-replicated`, 'warn')
        : badge('In sync', 'good') },
    numeric('Partitions', (it) => it.partitions), numeric('Replicas', (it) => it.replicas),
    numeric('Records', (it) => it.records), numeric('Skew', skew, times), numeric('Size', (it) => it.bytes, bytes),
  ]));
  return polling('topics', null, 5000, [stats, list.node], (/** @type {Topic[]} */ topics) => {
    const [internal, own] = [true, false].map((kind) => topics.filter((it) => it.internal === kind));
    patch(stats, stat('Topics', count(own.length)), stat('Internal topics', count(internal.length)),
      stat('Partitions', count(sum(topics.map((it) => it.partitions)))),
      stat('Records', count(sum(topics.map((it) => it.records)))),
      stat('Size', bytes(sum(topics.map((it) => it.bytes)))));
    list.set([...own, ...internal]);
  });
}

/** @param {Partition} it */
const recordsIn = (it) => it.end === null || it.start === null ? null : it.end - it.start;
/** @param {Partition} it */
const health = (it) =>
  it.leader === null ? 'No leader' : it.isr.length < it.replicas.length ? 'Under-replicated' : 'In sync';
/** @param {Partition} it */
const healthTone = (it) => it.leader === null ? 'bad' : it.isr.length < it.replicas.length ? 'warn' : 'good';
/** @type {(it: Partition, id: number) => string} */
const role = (it, id) =>
  it.leader === id ? 'leader' : it.isr.includes(id) ? 'in-sync' : it.replicas.includes(id) ? 'out-of-sync' : 'none';

function replicaMap() {
  const body = el('table', 'replica-map');
  /** @type {(it: Partition, id: number) => Node} */
  const cell = (it, id) => el('td', '', el('i', {
    class: `cell ${role(it, id)}`, role: 'img', title: `Partition ${it.partition} on broker ${id}: ${role(it, id)}`,
  }));
  /** @param {Partition[]} partitions */
  function show(partitions) {
    const ids = [...new Set(partitions.flatMap((it) => it.replicas))].sort(compare);
    const heads = partitions.map((it) => el('th', health(it) === 'In sync' ? '' : healthTone(it), `${it.partition}`));
    patch(body, el('tr', '', el('th', '', 'Partition'), ...heads),
      ...ids.map((id) => el('tr', '', el('th', '', `Broker ${id}`), ...partitions.map((it) => cell(it, id)))));
  }
  const extra = legend(['leader', 'Leader'], ['in-sync', 'In sync'], ['out-of-sync', 'Out of sync']);
  const text = (/** @type {Partition} */ it) => `${it.partition}\n${health(it)}`;
  return paged({ title: 'Replica map', empty: 'There are no partitions.', size: 32, body, extra, text, show });
}

/** @param {string} name @returns {Page} */
function topicPage(name) {
  const stats = el('dl', 'stats'), bars = el('section', 'card'), map = replicaMap();
  const list = table('Partitions', 'There are no partitions.', /** @type {Column<Partition>[]} */ ([
    { title: 'Partition', value: (it) => it.partition,
      show: (it) => el('a', { href: href('records', name, { partition: `${it.partition}` }) }, `${it.partition}`) },
    { title: 'Health', value: health, show: (it) => badge(health(it), healthTone(it)) },
    numeric('Leader', (it) => it.leader),
    { title: 'Replicas', value: (it) => it.replicas.join(', ') }, { title: 'ISR', value: (it) => it.isr.join(', ') },
    numeric('Start', (it) => it.start), numeric('End', (it) => it.end), numeric('Records', recordsIn),
    numeric('Size', (it) => it.bytes, bytes),
  ]));
  const settings = table('Settings', 'No settings of its own to show.', /** @type {Column<[string, string]>[]} */ ([
    { title: 'Name', value: (it) => it[0] }, { title: 'Value', value: (it) => it[1] },
  ]));
  /** @param {{summary: Topic?, partitions: Partition[]?, configs: Record<string, string>}} topic */
  function show({ summary, partitions, configs }) {
    if (!summary || !partitions) throw new Error('There is no such topic.');
    patch(stats, stat('Partitions', count(summary.partitions)), stat('Replicas', count(summary.replicas)),
      stat('Records', count(summary.records)), stat('Size', bytes(summary.bytes)),
      stat('Largest to mean', times(skew(summary)), Number(skew(summary)) > 2 && 'warn'),
      stat('Under-replicated', count(summary.under_replicated), summary.under_replicated > 0 && 'warn'));
    patch(bars, ...skewChart(partitions));
    map.set(partitions);
    list.set(partitions);
    settings.set(Object.entries(configs));
  }
  return polling('topic', name, 3000, [stats, bars, map.node, list.node, settings.node], show);
}

/** @param {Payload} payload @returns {{kind: string, text: string, raw?: Uint8Array}} */
function decode(payload) {
  if (payload === null) return { kind: 'null', text: '' };
  // Avro and Protobuf are often valid UTF-8 by chance.
  if (typeof payload === 'string' && !/[^\P{Cc}\t\n\r]/u.test(payload)) {
    return { kind: isJson(payload) ? 'JSON' : 'text', text: payload };
  }
  const raw = typeof payload === 'string' ? new TextEncoder().encode(payload)
    : Uint8Array.from(atob(payload.base64), (it) => it.charCodeAt(0));
  return { kind: 'binary', text: hex(raw.subarray(0, 64)), raw };
}

/** @param {string} text */
function isJson(text) {
  try {
    return /^\s*[[{]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

/** @param {Uint8Array} raw */
const hex = (raw) => Array.from(raw, (it) => it.toString(16).padStart(2, '0')).join(' ');
/** @param {Uint8Array} raw */
const hexDump = (raw) => Array.from({ length: Math.ceil(raw.length / 16) }, (_, line) => {
  const row = raw.subarray(16 * line, 16 * line + 16), ascii = String.fromCharCode(...row).replace(/[^ -~]/g, '.');
  return `${(16 * line).toString(16).padStart(4, '0')}  ${hex(row).padEnd(47)}  ${ascii}`;
}).join('\n');

/** Lays out the tokens themselves, since parsing would round large numbers. @param {string} text */
function prettyJson(text) {
  let depth = 0;
  const tokens = text.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:]+/g) ?? [];
  const newline = () => `\n${'  '.repeat(Math.min(depth, 32))}`;
  return tokens.map((token, at) => {
    depth += Number(token === '{' || token === '[') - Number(token === '}' || token === ']');
    if (['{', '[', ','].includes(token)) return token + newline();
    if (['}', ']'].includes(token)) return newline() + token;
    if (token === ':') return ': ';
    return el('span', tokens[at + 1] === ':' ? 'json-key' : token[0] === '"' ? 'json-string' : 'json-literal', token);
  });
}

/** @param {string} label @param {Payload} payload @param {string} [note] */
function recordPart(label, payload, note = '') {
  const { kind, text, raw } = decode(payload);
  const content = kind === 'JSON' ? prettyJson(text) : [raw ? hexDump(raw) : text];
  return [el('small', '', el('b', '', label), ` · ${kind}${note}`), ...text ? [el('pre', '', ...content)] : []];
}

/** @param {Message} record */
function recordRow(record) {
  const key = decode(record.key), value = decode(record.value);
  const node = el('details', 'record', el('summary', '', el('span', 'muted', time(record.timestamp)),
    el('span', '', `${record.partition}`), el('span', { title: `${record.offset}` }, `${record.offset}`),
    el('span', 'mono', record.key === null ? '–' : key.text.slice(0, 200)),
    badge(value.kind, value.kind === 'JSON' ? 'accent' : value.raw ? 'second' : ''),
    el('span', 'mono', value.text.slice(0, 200))));
  const cut = record.cut_from ? ` · only the start of ${bytes(record.cut_from)}` : '';
  const parts = () => el('div', 'parts', ...recordPart('Key', record.key), ...recordPart('Value', record.value, cut),
    ...record.headers.flatMap(([name, it]) => recordPart(`Header ${name}`, it)));
  node.addEventListener('toggle', () => node.append(parts()), { once: true });
  return node;
}

/** @param {string} name @param {string} partition @param {string} offset @param {Node[]} more */
function recordControls(name, partition, offset, ...more) {
  const [which, from] = [[partition, 'All'], [offset, 'Newest']].map(([value, placeholder]) =>
    el('input', { type: 'number', min: '0', value, placeholder }));
  const form = el('form', 'controls', el('label', '', 'Partition', which), el('label', '', 'From offset', from),
    el('button', 'primary', 'Show'), ...more);
  // An offset only has a meaning within one partition.
  from.oninput = () => { which.required = from.value !== ''; };
  form.onsubmit = (event) => {
    event.preventDefault();
    const chosen = Object.entries({ partition: which.value, offset: from.value }).filter(([, it]) => it);
    go(href('records', name, Object.fromEntries(chosen.map(([key, it]) => [key, String(Number(it))]))));
  };
  return { form, which };
}

/** @param {string} name @param {URLSearchParams} query @returns {Page} */
function recordsPage(name, query) {
  const partition = query.get('partition') ?? '', offset = (partition && query.get('offset')) || '';
  let kept = /** @type {Message[]} */ ([]), cursor = /** @type {Record<number, number>?} */ (null);
  let isLive = !offset && query.has('tail');
  const rows = keyed((/** @type {Message} */ it) => `${it.partition} ${it.offset}`, recordRow), note = el('small');
  const titles = ['Time', 'Partition', 'Offset', 'Key', 'Type', 'Value'].map((it) => el('span', '', it));
  const list = paged({
    title: 'Records', empty: 'There are no records here.', size: MAX_RECORDS, extra: note, show: rows.show,
    body: el('div', '', el('div', 'record-head', ...titles), rows.node),
    text: (it) => [it.key, it.value, ...it.headers.flat()].filter((part) => typeof part === 'string').join('\n'),
  });
  const next = button('Next page', () => go(href('records', name, { partition, offset: `${cursor?.[+partition]}` })));
  const tail = button('Live tail', () => {
    isLive = !isLive;
    tail.ariaPressed = String(isLive);
    if (offset) go(href('records', name, { partition, tail: '1' }));
  });
  Object.assign(tail, { className: 'tail', ariaPressed: String(isLive) });
  const { form, which } = recordControls(name, partition, offset, ...offset ? [next] : [], tail);
  /** @param {AbortSignal} signal */
  async function load(signal) {
    if (cursor && !isLive) return;
    const from = { ...offset && { offset }, ...cursor && { cursor: JSON.stringify(cursor) } };
    /** @type {{records: Message[], cursor: Record<number, number>, partitions: number}} */
    const answer = await get('records', { name, ...partition && { partition }, ...from }, signal);
    if (cursor && !isLive) return;
    if (partition) answer.records.sort((a, b) => offset ? a.offset - b.offset : b.offset - a.offset);
    [kept, cursor] = [[...answer.records, ...kept].slice(0, MAX_RECORDS), { ...cursor, ...answer.cursor }];
    which.max = String(answer.partitions - 1);
    next.disabled = !(cursor[+partition] > +offset);
    const scope = partition ? `partition ${partition}` : answer.partitions > MAX_PARTITIONS
      ? `the first ${MAX_PARTITIONS} of ${count(answer.partitions)} partitions` : 'all partitions';
    note.textContent = `${count(kept.length)} ${offset ? `from offset ${offset}` : 'of the newest'} in ${scope}`;
    list.set(kept);
  }
  return { nodes: [form, list.node], every: 1000, load };
}

/** @param {string} state */
const stateTone = (state) => state === 'Stable' ? 'good' : state === 'Empty' || state === 'Dead' ? '' : 'warn';

/** @returns {Page} */
function groupsPage() {
  const stats = el('dl', 'stats');
  const list = table('All groups', 'There are no groups yet.', /** @type {Column<GroupRow>[]} */ ([
    { title: 'Name', value: (it) => it.id, show: (it) => link('group', it.id) },
    { title: 'State', value: (it) => it.state, show: (it) => badge(it.state, stateTone(it.state)) },
    { title: 'Protocol', value: (it) => it.protocol }, { title: 'Assignor', value: (it) => it.assignor },
    numeric('Members', (it) => it.members), numeric('Lag', (it) => it.lag),
  ]));
  return polling('groups', null, 5000, [stats, list.node], (/** @type {GroupRow[]} */ groups) => {
    const rebalancing = groups.filter((it) => stateTone(it.state) === 'warn').length;
    patch(stats, stat('Groups', count(groups.length)), stat('Members', count(sum(groups.map((it) => it.members)))),
      stat('Rebalancing', count(rebalancing), rebalancing > 0 && 'warn'),
      stat('Total lag', count(sum(groups.map((it) => it.lag)))));
    list.set(groups);
  });
}

/** @param {Progress[]} owned */
function chips(owned) {
  const lines = [...groupBy(owned.slice(0, MAX_CHIPS), (it) => it.topic)].map(([topic, partitions]) =>
    el('div', 'chips', link('topic', topic), ...partitions.map((it) =>
      el('span', { class: `chip ${it.lag ? 'warn' : 'accent'}`, title: `Lag: ${count(it.lag)}` }, `${it.partition}`))));
  return [...lines, owned.length > MAX_CHIPS && el('small', '', `and ${count(owned.length - MAX_CHIPS)} more`)];
}

/** @param {Move} it */
function moveText({ topic, partitions, from, to }) {
  const listed = partitions.slice(0, 16).join(', ') + (partitions.length > 16 ? ', …' : '');
  return `${topic} [${listed}]: ${from ?? 'nobody'} → ${to ?? 'nobody'}`;
}

/** @param {Rebalance} it */
function rebalanceRow(it) {
  const facts = `${time(it.started_ms)} · took ${duration(it.took_ms / 1000)} · ${plural(it.members, 'member')}`;
  const more = it.cause_count > it.causes.length && `; and ${count(it.cause_count - it.causes.length)} more`;
  const waits = it.waited_for.map(([member, ms]) => `${duration(ms / 1000)} for ${member}`).join(', ');
  return el('article', 'rebalance', el('h3', '', `Generation ${it.generation} `, el('small', '', facts)),
    el('p', '', it.causes.join('; '), more), waits && el('p', 'muted', `Waited ${waits}`),
    it.moved_partitions > 0 && el('details', '', el('summary', '', `${plural(it.moved_partitions, 'partition')} moved`),
      el('ul', '', ...it.moves.map((move) => el('li', '', moveText(move))))));
}

/** @param {string} name @returns {Page} */
function groupPage(name) {
  /** @typedef {Member & {owned: Progress[], isIdle: boolean}} Owner */
  let clients = /** @type {Map<string?, string>} */ (new Map());
  const stats = el('dl', 'stats'), events = keyed((it) => `${it.generation} ${it.started_ms}`, rebalanceRow);
  const lag = timeChart('Lag in records', 'accent', short.format), age = timeChart('Behind by', 'second', duration);
  const owners = table('Who owns what', 'The group has no members.', /** @type {Column<Owner>[]} */ ([
    { title: 'Member', value: (it) => `${it.client_id} ${it.id} ${it.host}${it.isIdle ? ' idle' : ''}`,
      show: (it) => [el('b', '', it.client_id), el('small', '', [it.id, it.host].filter(Boolean).join(' · '))] },
    { title: 'Owns', value: (it) => [...new Set(it.owned.map((owned) => owned.topic))].join(' '),
      show: (it) => it.isIdle ? badge('Idle: no partitions', 'warn idle') : chips(it.owned) },
    numeric('Partitions', (it) => it.owned.length), numeric('Lag', (it) => sum(it.owned.map((owned) => owned.lag))),
  ]), legend(['lag accent', 'No lag'], ['lag warn', 'Behind']));
  const list = table('Partitions', 'It has no partitions and no commits.', /** @type {Column<Progress>[]} */ ([
    { title: 'Topic', value: (it) => it.topic, show: (it) => link('topic', it.topic) },
    { title: 'Partition', value: (it) => it.partition },
    { title: 'Owner', value: (it) => clients.get(it.owner) ?? '' },
    numeric('Committed', (it) => it.committed), numeric('End', (it) => it.end), numeric('Lag', (it) => it.lag),
    numeric('Behind by', (it) => it.lag_seconds, duration),
  ]));
  const coordinator = el('small'), timeline = paged({
    title: 'Rebalances', empty: 'No rebalances are on record.', size: 8, body: events.node, show: events.show,
    extra: coordinator, text: (it) => [...it.causes, ...it.moves.map(moveText)].join('\n'),
  });
  const nodes = [stats, el('div', 'pair', lag.node, age.node), owners.node, timeline.node, list.node];
  return polling('group', name, 2000, nodes, (/** @type {Group} */ group) => {
    const owned = groupBy(group.partitions, (it) => it.owner), unowned = owned.get(null);
    const members = group.members.map((it) =>
      ({ ...it, owned: owned.get(it.id) ?? [], isIdle: group.reads_topics && !owned.has(it.id) }));
    const idle = members.filter((it) => it.isIdle).length, oldest = most(group.partitions.map((it) => it.lag_seconds));
    const namesakes = groupBy(members, (it) => it.client_id);
    clients = new Map(members.map((it) => [it.id, namesakes.get(it.client_id)?.length === 1 && it.client_id || it.id]));
    patch(stats, stat('State', group.state, stateTone(group.state)), stat('Members', count(members.length)),
      stat('Idle members', count(idle), idle > 0 && 'warn'), stat('Lag', count(group.lag)),
      stat('Protocol', group.protocol), stat('Assignor', group.assignor || '–'));
    patch(coordinator, new Text(`Coordinated by broker ${group.coordinator}`));
    lag.add(group.lag);
    age.add(group.lag && !oldest ? null : oldest);
    const nobody = unowned ? [{ id: '', client_id: 'Unassigned', host: '', owned: unowned, isIdle: false }] : [];
    owners.set([...members, ...nobody]);
    timeline.set([...group.history ?? []].reverse());
    list.set(group.partitions);
  });
}

/** @param {Finding} it */
function findingRow({ kind, urgent, subject, evidence, fix }) {
  const [, page, name] = /^(topic|group) (.*)$/s.exec(subject) ?? [];
  const title = kind.replaceAll('-', ' ').replace(/^./, (it) => it.toUpperCase());
  const about = page ? el('a', { href: href(page, name) }, subject) : el('span', 'muted', subject);
  const steps = fix.split('`').map((it, at) => at % 2 ? el('code', '', it) : it);
  return el('article', `finding ${urgent ? 'bad' : 'warn'}`,
    el('h3', '', badge(urgent ? 'Urgent' : 'Advice'), title, about),
    el('p', '', evidence), el('p', 'fix', el('b', '', 'Fix: '), ...steps));
}

/** @returns {Page} */
function doctorPage() {
  const body = el('div'), tally = el('small'), checked = el('p');
  const calm = el('section', 'card empty healthy', el('h2', '', 'Nothing to fix'), checked), slot = el('div');
  const list = paged({
    title: 'Findings', empty: '', size: 20, body, extra: tally, show: (rows) => patch(body, ...rows.map(findingRow)),
    text: (/** @type {Finding} */ it) => `${it.kind.replaceAll('-', ' ')}\n${it.subject}\n${it.evidence}`,
  });
  return polling('doctor', null, 30_000, [slot], (/** @type {Finding[]} */ findings) => {
    const shown = findings.length ? list.node : calm, at = clock(Date.now());
    const urgent = findings.filter((it) => it.urgent).length;
    tally.textContent = `${plural(findings.length, 'finding')}, ${count(urgent)} urgent, at ${at}`;
    checked.textContent = `The doctor found no problem with brokers, topics or groups at ${at}.`;
    list.set(findings);
    if (slot.firstChild !== shown) slot.replaceChildren(shown);
  });
}

// Routing

/** @type {Map<string, {title: string, section: string, open: (name: string, query: URLSearchParams) => Page}>} */
const ROUTES = new Map([
  ['', { title: 'Overview', section: '', open: overviewPage }],
  ['topics', { title: 'Topics', section: 'topics', open: topicsPage }],
  ['topic', { title: 'Topics', section: 'topics', open: topicPage }],
  ['records', { title: 'Topics', section: 'topics', open: recordsPage }],
  ['groups', { title: 'Groups', section: 'groups', open: groupsPage }],
  ['group', { title: 'Groups', section: 'groups', open: groupPage }],
  ['doctor', { title: 'Doctor', section: 'doctor', open: doctorPage }],
]);
let visit = new AbortController();

/** Loads never overlap, and a slow node gets longer rests. @param {Page} page @param {AbortSignal} signal */
function run(page, signal) {
  const error = el('p', { class: 'error', role: 'alert', hidden: 'hidden' });
  const content = el('div', 'content', el('p', 'empty', 'Loading…'));
  async function poll(isFirst = false) {
    if (signal.aborted) return;
    const started = performance.now();
    try {
      if (isFirst || !document.hidden) {
        await page.load(signal);
        if (!content.classList.contains('loaded')) content.replaceChildren(...page.nodes);
        content.classList.add('loaded');
        error.hidden = true;
      }
    } catch (cause) {
      patch(error, new Text(cause instanceof Error ? cause.message : String(cause)));
      error.hidden = false;
      if (!content.classList.contains('loaded')) content.replaceChildren();
    }
    setTimeout(poll, Math.max(page.every, Math.min(30_000, 2 * (performance.now() - started))));
  }
  poll(true);
  return [error, content];
}

/** @param {string} path @param {string} name */
const topicTabs = (path, name) => el('div', 'tabs', ...[['topic', 'Partitions'], ['records', 'Records']].map(
  ([page, label]) => el('a', { href: href(page, name), 'aria-current': page === path ? 'page' : '' }, label)));

function route() {
  const [, path = '', search = ''] = /^#\/([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const found = ROUTES.get(path), query = new URLSearchParams(search), name = query.get('name') ?? '';
  if (!found) return location.replace('#/');
  const { title, section, open } = found, isDetail = path !== section;
  visit.abort();
  visit = new AbortController();
  document.title = `${isDetail ? name : title} · Ottla`;
  for (const it of document.querySelectorAll('nav a')) {
    it.ariaCurrent = it.getAttribute('href') === `#/${section}` ? 'page' : null;
  }
  const header = el('header', '', isDetail && el('a', { href: `#/${section}` }, `‹ ${title}`),
    el('h1', '', isDetail ? name : title), isDetail && section === 'topics' && topicTabs(path, name));
  const main = /** @type {HTMLElement} */ (document.querySelector('main'));
  main.className = `page-${path || 'overview'}`;
  main.replaceChildren(header, ...run(open(name, query), visit.signal));
  scrollTo(0, 0);
}

/** Going to the page that is open loads it anew. @param {string} hash */
function go(hash) {
  if (location.hash === hash) route();
  else location.hash = hash;
}

addEventListener('hashchange', route);
route();
