//! The figures of a run, as Markdown tables and as JSON. Each ratio is above 1 where Ottla is better.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub struct Column {
    pub name: &'static str,
    more_is_better: bool,
}

pub const fn gain(name: &'static str) -> Column {
    Column { name, more_is_better: true }
}

pub const fn cost(name: &'static str) -> Column {
    Column { name, more_is_better: false }
}

/// What one product got in one row of a table.
pub struct Row {
    pub table: &'static str,
    pub name: String,
    pub cells: Vec<(Column, f64)>,
}

pub fn row(table: &'static str, name: impl Into<String>, cells: impl Into<Vec<(Column, f64)>>) -> Row {
    Row { table, name: name.into(), cells: cells.into() }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Figure {
    pub table: String,
    pub row: String,
    pub column: String,
    pub more_is_better: bool,
    pub ottla: f64,
    /// Kafka's, unless the table names another program.
    pub other: Option<f64>,
}

impl Figure {
    pub fn ratio(&self) -> Option<f64> {
        self.other.map(|other| if self.more_is_better { self.ottla / other } else { other / self.ottla })
    }

    fn text(&self) -> String {
        match self.other.zip(self.ratio()) {
            Some((other, ratio)) => format!("{} / {} ({}x)", number(self.ottla), number(other), number(ratio)),
            None => number(self.ottla),
        }
    }
}

/// Three significant digits.
pub fn number(value: f64) -> String {
    let magnitude = if value > 0.0 { value.log10().floor() as i32 } else { 2 };
    if magnitude < 3 {
        return format!("{value:.*}", (2 - magnitude) as usize);
    }
    let step = 10f64.powi(magnitude - 2);
    let digits = format!("{:.0}", (value / step).round() * step);
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

/// Each once, in the order of their first mention.
pub fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    names.fold(Vec::new(), |mut all, name| {
        all.extend(Some(name.as_str()).filter(|name| !all.contains(name)));
        all
    })
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub figures: Vec<Figure>,
}

impl Report {
    /// Pairs the two products' rows by their names.
    pub fn of(ottla: Vec<Row>, other: &[Row]) -> Report {
        let figures = ottla.iter().flat_map(|row| {
            let others = other.iter().filter(|it| (it.table, &it.name) == (row.table, &row.name));
            row.cells.iter().map(move |(column, value)| Figure {
                table: row.table.to_owned(),
                row: row.name.clone(),
                column: column.name.to_owned(),
                more_is_better: column.more_is_better,
                ottla: *value,
                other: others.clone().flat_map(|it| &it.cells).find(|it| it.0.name == column.name).map(|it| it.1),
            })
        });
        Report { figures: figures.collect() }
    }

    /// The newer of two figures for the same cell stays.
    pub fn merge(&mut self, newer: Report) {
        for figure in newer.figures {
            let is_same =
                |it: &&mut Figure| (&it.table, &it.row, &it.column) == (&figure.table, &figure.row, &figure.column);
            match self.figures.iter_mut().find(is_same) {
                Some(older) => *older = figure,
                None => self.figures.push(figure),
            }
        }
    }

    pub fn find(&self, table: &str, row: &str, column: &str) -> Option<&Figure> {
        self.figures.iter().find(|it| it.table == table && it.row == row && it.column == column)
    }

    pub fn markdown(&self) -> String {
        let mut text = String::new();
        for table in distinct(self.figures.iter().map(|it| &it.table)) {
            let figures = || self.figures.iter().filter(|it| it.table == table);
            let columns = distinct(figures().map(|it| &it.column));
            text += &format!("\n### {table}\n\n| | {} |\n|---|{}\n", columns.join(" | "), "---|".repeat(columns.len()));
            for row in distinct(figures().map(|it| &it.row)) {
                let cells = columns.iter().map(|column| self.find(table, row, column).map(Figure::text));
                text += &format!("| {row} | {} |\n", Vec::from_iter(cells.map(Option::unwrap_or_default)).join(" | "));
            }
        }
        text
    }
}
