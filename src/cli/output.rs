//! Standard output: tables for people, JSON for programs, and nothing that a terminal would obey.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tabwriter::TabWriter;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The command has worked, and has reported that something else does not.
#[derive(Debug, thiserror::Error)]
#[error("problems were found")]
pub struct Problems;

pub struct Output {
    pub is_json: bool,
    is_terminal: bool,
    writer: BufWriter<StdoutLock<'static>>,
}

fn escaped(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.to_string() }).collect()
}

impl Output {
    pub fn new(is_json: bool) -> Output {
        Output {
            is_json,
            is_terminal: io::stdout().is_terminal(),
            writer: BufWriter::with_capacity(256 << 10, io::stdout().lock()),
        }
    }

    /// As one line.
    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        let text = serde_json::to_string(value)?;
        // JSON leaves the controls from 0x7f on as they are.
        let unsafe_one = |it: char| self.is_terminal && it.is_control();
        let text = if text.contains(unsafe_one) {
            text.chars()
                .map(|it| if it.is_control() { format!("\\u{:04x}", it as u32) } else { it.to_string() })
                .collect()
        } else {
            text
        };
        writeln!(self.writer, "{text}")
    }

    /// `value` with `--json`, and otherwise what `show` writes.
    pub fn report(&mut self, value: &impl Serialize, show: impl FnOnce(&mut Output) -> io::Result<()>) -> Result {
        Ok(if self.is_json { self.json(value) } else { show(self) }?)
    }

    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.writer, "{}", escaped(&text.to_string()))
    }

    /// `head` has a space between the columns' names.
    pub fn table<const N: usize>(&mut self, head: &str, rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
        let mut table = TabWriter::new(&mut self.writer);
        writeln!(table, "{}", head.replace(' ', "\t"))?;
        for row in rows {
            writeln!(
                table,
                "{}",
                row.each_ref().map(|cell| if cell.is_empty() { "-".into() } else { escaped(cell) }).join("\t")
            )?;
        }
        table.flush()
    }

    /// A record's bytes: as they are, unless a terminal gets them.
    pub fn payload(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_terminal {
            self.write_all(escaped(&String::from_utf8_lossy(bytes)).as_bytes())
        } else {
            self.write_all(bytes)
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// On standard error, if that is a terminal.
pub fn progress(what: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}").expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_message(what).with_finish(indicatif::ProgressFinish::AndClear)
}

pub fn cell(value: Option<impl Display>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

pub fn size(bytes: Option<i64>) -> String {
    cell(bytes.map(|it| indicatif::DecimalBytes(it.max(0) as u64)))
}

pub fn list(items: &[impl Display]) -> String {
    Vec::from_iter(items.iter().map(ToString::to_string)).join(",")
}

/// Partitions by topic, with runs as ranges.
pub fn share<'a>(topics: impl IntoIterator<Item = (&'a String, &'a Vec<i32>)>) -> String {
    let topics = topics.into_iter().map(|(topic, indexes)| {
        let mut indexes = indexes.clone();
        indexes.sort_unstable();
        let runs = indexes.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
            [first, _, .., last] => format!("{first}-{last}"),
            run => list(run),
        });
        format!("{topic}:{}", list(&Vec::from_iter(runs)))
    });
    Vec::from_iter(topics).join(" ")
}

/// In UTC.
pub fn time(ms: i64) -> String {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_millis(ms.clamp(0, 1 << 47) as u64);
    humantime::format_rfc3339_millis(time).to_string()
}
