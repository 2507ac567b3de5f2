//! What can be said of the inputs in a record, without the action as it was sent.

use super::{Checked, Circumstances, Declared, Inputs, Kind, Source, reading::Reading, tally};
use crate::gate::{Amount, parameters::Declarations};
use macp_types::{
    gate::{Action, TallyInput},
    json,
};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

impl Inputs {
    /// Whether `recorded` can be the inputs of the action whose redacted form is `shown`.
    ///
    /// The band or class of a redacted value cannot be worked out again, so it need only be one of
    /// the policy's. Nor can a total, which need only hold the action's own amount.
    pub(in crate::gate) fn follow_from(
        &self,
        declared: Declarations<'_>,
        shown: &Action,
        circumstances: Circumstances<'_>,
        recorded: &Map<String, Value>,
    ) -> bool {
        let mut expected = self.work_out(Checked { declared, sent: shown, shown }, circumstances);
        for (input, source) in &self.0 {
            let Source::Parameters(names, reading @ (Reading::Bands(_) | Reading::Classes(_))) =
                source
            else {
                continue;
            };
            let mut routes = names.iter().filter_map(|name| declared.route(name));
            if routes.clone().any(|route| route.is_hidden_in(&shown.parameters)) {
                let is_choice =
                    |value: &Value| input.choices.iter().flatten().any(|choice| choice == value);
                // Only a number above the last band has no name.
                let may_lack = matches!(reading, Reading::Bands(bands) if bands.last().is_some_and(|band| band.up_to.is_some()));
                let is_possible = match recorded.get(&input.name) {
                    Some(Value::Array(names)) => names.iter().all(is_choice),
                    Some(Value::Null) => may_lack,
                    Some(name) => is_choice(name),
                    // A field of a redacted object may have been absent.
                    None if input.optional => routes.any(|route| route.leaf.redact.is_none()),
                    None => may_lack,
                };
                if !is_possible {
                    return false;
                }
                expected.remove(&input.name);
                expected.extend(
                    recorded.get(&input.name).map(|value| (input.name.clone(), value.clone())),
                );
            }
        }
        let holds_own_amount = |(name, tally): (&String, &TallyInput)| {
            let total = circumstances.totals.get(name).and_then(|total| Amount::parse(total));
            total.is_some_and(|total| total >= tally::amount(tally, declared, shown))
        };
        self.tallies(&shown.tool_ref).all(holds_own_amount)
            && json::canonical_of(&expected) == json::canonical_of(recorded)
    }

    /// The cause for each of these inputs being unavailable. None repeats a value.
    pub(in crate::gate) fn causes(&self, unavailable: &[&str]) -> BTreeMap<String, String> {
        let cause = |(input, source): &(Declared, Source)| {
            let cause = match source {
                Source::Tool(_) => "its `values` do not name the tool".to_owned(),
                Source::Role(roles) => {
                    format!("the requester holds none of the roles {}", roles.join(", "))
                }
                Source::Parameters(names, Reading::Bands(_)) => {
                    format!("a value of {} is above the last band", names.join(" or "))
                }
                Source::Parameters(names, _) if input.kind == Kind::Decimal => format!(
                    "{} has more than four decimal places, or is too large for a rule; use `bands`",
                    names.concat()
                ),
                Source::Tally(_) => "the total is above the last band".to_owned(),
                Source::Time(_) => "the time is not known".to_owned(),
                Source::Parameters(..) | Source::Unknown => "it cannot be worked out".to_owned(),
            };
            (input.name.clone(), cause)
        };
        self.0
            .iter()
            .filter(|(input, _)| unavailable.contains(&input.name.as_str()))
            .map(cause)
            .collect()
    }
}
