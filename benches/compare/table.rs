//! Markdown tables, printed a line at a time and aligned for reading in a terminal.

use super::{
    rounds::{CPU, Row, WALL},
    workloads::{Role, Workload},
};

/// Labels on the left, then right-aligned cells.
pub struct Markdown {
    label_width: usize,
    widths: Vec<usize>,
}

impl Markdown {
    /// Prints the title and the header. `labels` are those of the lines to come.
    pub fn start<'a>(
        title: &str,
        labels: impl Iterator<Item = &'a str>,
        headers: &[impl AsRef<str>],
    ) -> Self {
        let headers = || headers.iter().map(AsRef::as_ref);
        let table = Self {
            label_width: labels.map(str::len).fold(3, usize::max),
            widths: headers().map(|header| header.len().max(7)).collect(),
        };
        println!("\n### {title}\n");
        table.line("", headers().map(String::from));
        let rules = table.widths.iter().map(|width| "-".repeat(width - 1) + ":");
        table.line(&"-".repeat(table.label_width), rules);
        table
    }

    pub fn line(&self, label: &str, cells: impl IntoIterator<Item = String>) {
        print!("| {label:0$} |", self.label_width);
        for (cell, &width) in cells.into_iter().zip(&self.widths) {
            print!(" {cell:>width$} |");
        }
        println!();
    }
}

pub fn times(ratio: f64) -> String {
    format!("{ratio:.2}x")
}

enum Column {
    Nanoseconds(&'static str),
    WallRatio(&'static str),
    CpuRatio(&'static str),
}

impl Column {
    fn header(&self) -> String {
        match self {
            Self::Nanoseconds(name) => format!("{name} ns"),
            Self::WallRatio(name) => name.to_string(),
            Self::CpuRatio(name) => format!("{name} CPU"),
        }
    }

    fn cell(&self, row: &Row) -> Option<String> {
        let (Self::Nanoseconds(name) | Self::WallRatio(name) | Self::CpuRatio(name)) = self;
        let series = row.series.iter().find(|series| series.name == *name)?;
        match self {
            Self::Nanoseconds(_) => Some(format!("{:.1}", series.median(WALL))),
            Self::WallRatio(_) => row.ratio(series, WALL).map(times),
            Self::CpuRatio(_) => row.ratio(series, CPU).map(times),
        }
    }
}

/// The table of one section: formic's time per job, and each peer's time divided by it.
pub struct Table {
    markdown: Markdown,
    columns: Vec<Column>,
}

impl Table {
    pub fn start(title: &str, workloads: &[Workload]) -> Self {
        let fields = workloads.iter().map(|workload| &workload.contenders);
        let widest = fields.max_by_key(|field| field.len()).unwrap();
        let mut columns = Vec::new();
        for contender in widest {
            let name = contender.name;
            columns.extend(match contender.role {
                _ if widest.len() == 1 => vec![Column::Nanoseconds(name)],
                Role::Formic | Role::QueuedFormic => vec![Column::Nanoseconds(name)],
                Role::MainPeer => vec![Column::WallRatio(name), Column::CpuRatio(name)],
                Role::Peer | Role::QueuedPeer | Role::Reference => vec![Column::WallRatio(name)],
            });
        }
        let headers: Vec<_> = columns.iter().map(Column::header).collect();
        let labels = workloads.iter().map(|workload| workload.name.as_str());
        let markdown = Markdown::start(title, labels, &headers);
        Self { markdown, columns }
    }

    pub fn print(&self, row: &Row) {
        let cell = |column: &Column| column.cell(row).unwrap_or_default();
        self.markdown.line(&row.name, self.columns.iter().map(cell));
    }
}
