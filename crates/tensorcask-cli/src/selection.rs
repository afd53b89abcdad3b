//! The flags that choose from a TensorMap by its labels, and those that join maps.

use clap::Args;
use tensorcask::{Conversion, DifferentKeys, JoinOptions, LabelAxis, Labels, Result};

#[derive(Args)]
#[command(next_help_heading = "TensorMaps")]
pub(crate) struct Selection {
    /// Keep the blocks with this key, or part of one: o3_lambda=1,center_type=6. Repeat it with the same names to
    /// keep more, or with other names to keep fewer
    #[arg(long, value_name = "NAME=N,...", value_parser = parse_row)]
    key: Vec<Labels>,

    /// Keep the samples that match, as with --key
    #[arg(long, value_name = "NAME=N,...", value_parser = parse_row)]
    sample: Vec<Labels>,

    /// Keep the properties that match, as with --key
    #[arg(long, value_name = "NAME=N,...", value_parser = parse_row)]
    property: Vec<Labels>,
}

#[derive(Args)]
#[command(next_help_heading = "TensorMaps")]
pub(crate) struct Joining {
    /// Join the maps or blocks that have one name in several inputs, along the samples or the properties
    #[arg(long, value_name = "AXIS")]
    join: Option<LabelAxis>,

    /// What --join does with a key that not all maps have: error (the default), intersection or union
    #[arg(long, value_name = "RULE", requires = "join")]
    different_keys: Option<DifferentKeys>,

    /// Have --join add a column with the number of the input, which tells equal rows apart
    #[arg(long, value_name = "NAME", requires = "join")]
    add_dimension: Option<String>,
}

impl Joining {
    pub(crate) fn add_to(&self, conversion: Conversion) -> Conversion {
        let Some(axis) = self.join else { return conversion };
        let options = JoinOptions::new().different_keys(self.different_keys.unwrap_or_default());
        conversion.join(axis, self.add_dimension.iter().fold(options, JoinOptions::add_dimension))
    }
}

fn parse_row(text: &str) -> Result<Labels, String> {
    let pair =
        |pair| str::split_once(pair, '=').and_then(|(name, n)| Some((name.trim(), n.trim().parse::<i32>().ok()?)));
    let pairs: Option<Vec<_>> = text.split(',').map(pair).collect();
    let mut pairs = pairs.ok_or("write it as NAME=INTEGER, with commas between several")?;
    // The order in which the names are typed does not count.
    pairs.sort_unstable();
    let (names, row): (Vec<_>, _) = pairs.into_iter().unzip();
    Labels::new(names, row).map_err(|error| error.to_string())
}

/// One selection for each set of names.
fn united(rows: &[Labels]) -> Result<Vec<Labels>> {
    let mut selections: Vec<Labels> = Vec::new();
    for row in rows {
        match selections.iter_mut().find(|known| known.names() == row.names()) {
            Some(known) => *known = known.union(row)?,
            None => selections.push(row.clone()),
        }
    }
    Ok(selections)
}

impl Selection {
    pub(crate) fn add_to(&self, mut conversion: Conversion) -> Result<Conversion> {
        let flags =
            [(LabelAxis::Keys, &self.key), (LabelAxis::Samples, &self.sample), (LabelAxis::Properties, &self.property)];
        for (axis, rows) in flags {
            conversion = united(rows)?.into_iter().fold(conversion, |conversion, rows| conversion.select(axis, rows));
        }
        Ok(conversion)
    }
}
