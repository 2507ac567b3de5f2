//! Figures by contender, printed as medians and as ratios of the first contender to the others.

use std::{collections::HashMap, fmt};

#[derive(Default)]
pub(super) struct Table {
    figures: Vec<&'static str>,
    contenders: Vec<&'static str>,
    samples: HashMap<(&'static str, &'static str), Vec<f64>>,
    targets: HashMap<(&'static str, Column), Target>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Column {
    Figure(&'static str),
    /// Of the first contender to this one.
    Ratio(&'static str),
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Table {
    pub(super) fn note(&mut self, figure: &'static str, contender: &'static str, value: f64) {
        for (known, name) in [(&mut self.figures, figure), (&mut self.contenders, contender)] {
            if !known.contains(&name) {
                known.push(name);
            }
        }
        self.samples.entry((figure, contender)).or_default().push(value);
    }

    /// Sets a target for the ratio of the first contender to `other`.
    pub(super) fn aim(&mut self, figure: &'static str, other: &'static str, target: Target) {
        self.targets.insert((figure, Column::Ratio(other)), target);
    }

    /// Sets one for a contender's own figure.
    pub(super) fn limit(&mut self, figure: &'static str, contender: &'static str, most: f64) {
        self.targets.insert((figure, Column::Figure(contender)), Target::AtMost(most));
    }

    fn cell(&self, figure: &'static str, column: Column) -> Option<String> {
        let of = |contender| self.samples.get(&(figure, contender)).cloned().map(median);
        let value = match column {
            Column::Figure(contender) => of(contender)?,
            Column::Ratio(other) => of(self.contenders.first()?)? / of(other)?,
        };
        let digits = [100.0, 10.0, 0.1].iter().take_while(|bound| value < **bound).count();
        let (relation, bound, is_met) = match self.targets.get(&(figure, column)) {
            None => return Some(format!("{value:.digits$}")),
            Some(Target::AtLeast(least)) => ("at least", least, value >= *least),
            Some(Target::AtMost(most)) => ("at most", most, value <= *most),
        };
        let verdict = if is_met { "meets" } else { "misses" };
        Some(format!("{value:.digits$} ({verdict} {relation} {bound})"))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, others)) = self.contenders.split_first() else { return Ok(()) };
        let figures = self.contenders.iter().map(|name| (Column::Figure(name), name.to_string()));
        let ratios =
            others.iter().map(|other| (Column::Ratio(other), format!("{first} / {other}")));
        let (columns, heading): (Vec<_>, Vec<_>) = figures.chain(ratios).unzip();
        let width = self.figures.iter().map(|figure| figure.len()).max().unwrap_or(0);
        writeln!(f, "| {:width$} | {} |", "", heading.join(" | "))?;
        writeln!(f, "|---|{}", "--:|".repeat(heading.len()))?;
        for figure in &self.figures {
            write!(f, "| {figure:width$} |")?;
            for (column, title) in columns.iter().zip(&heading) {
                write!(
                    f,
                    " {:>1$} |",
                    self.cell(figure, *column).unwrap_or_default(),
                    title.len()
                )?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

pub(super) fn median(values: Vec<f64>) -> f64 {
    percentile(values, 50)
}

pub(super) fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() * percent / 100).copied().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_of_medians_stands_beside_its_target() {
        let mut table = Table::default();
        for (contender, value) in [("a", 9.0), ("a", 3.0), ("a", 1.0), ("b", 4.0), ("c", 1.0)] {
            table.note("rate", contender, value);
        }
        table.aim("rate", "b", Target::AtLeast(0.8));
        table.aim("rate", "c", Target::AtMost(3.0));
        let row =
            "| rate | 3.00 | 4.00 | 1.00 | 0.75 (misses at least 0.8) | 3.00 (meets at most 3) |";
        assert_eq!(table.to_string().lines().last(), Some(row));
    }
}
