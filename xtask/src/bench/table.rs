//! Figures by contender, printed as medians and as ratios of the first contender to the others.

use std::{collections::HashMap, fmt};

#[derive(Default)]
pub(super) struct Table {
    figures: Vec<&'static str>,
    contenders: Vec<&'static str>,
    samples: HashMap<(&'static str, &'static str), Vec<f64>>,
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
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, others)) = self.contenders.split_first() else { return Ok(()) };
        let ratios = others.iter().map(|other| format!("{first} / {other}"));
        let heading: Vec<_> =
            self.contenders.iter().map(ToString::to_string).chain(ratios).collect();
        let width = self.figures.iter().map(|figure| figure.len()).max().unwrap_or(0);
        writeln!(
            f,
            "| {:width$} | {} |\n|---|{}",
            "",
            heading.join(" | "),
            "--:|".repeat(heading.len())
        )?;
        for figure in &self.figures {
            let of = |contender| self.samples.get(&(*figure, contender)).cloned().map(median);
            let cells = self
                .contenders
                .iter()
                .map(|contender| of(contender))
                .chain(others.iter().map(|other| Some(of(first)? / of(other)?)));
            write!(f, "| {figure:width$} |")?;
            for (cell, title) in cells.zip(&heading) {
                let digits = |value: f64| {
                    [100.0, 10.0, 0.1].iter().take_while(|bound| value < **bound).count()
                };
                write!(
                    f,
                    " {:>1$} |",
                    cell.map(|value| format!("{value:.*}", digits(value))).unwrap_or_default(),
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
