// Stands in for a database table: rows with a unique key, which survive a restart.
const { appendFileSync, openSync, readFileSync } = require("node:fs");
const { join } = require("node:path");

/** @template Row */
class Table {
  /** @type {Map<string, Row>} */
  #rows;
  #file;

  /** @param {string} name */
  constructor(name) {
    this.#file = openSync(join(process.env.DATA_DIR ?? ".", `${name}.jsonl`), "a+");
    const lines = readFileSync(this.#file, "utf8").split("\n").slice(0, -1);
    this.#rows = new Map(lines.map((line) => JSON.parse(line)));
  }

  /** @param {string} key */
  get(key) {
    return this.#rows.get(key);
  }

  values() {
    return this.#rows.values();
  }

  /**
   * @param {string} key
   * @param {Row} row
   */
  put(key, row) {
    appendFileSync(this.#file, `${JSON.stringify([key, row])}\n`);
    this.#rows.set(key, row);
  }
}

exports.Table = Table;
