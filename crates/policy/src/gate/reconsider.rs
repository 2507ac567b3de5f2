//! Trying a candidate policy on the actions of past decisions.

use macp_types::{
    Problems,
    gate::{Input, Parameter, PolicyDocument, Redact, View},
};

use super::{NoKey, Policy, Ruling, action, inputs};

/// What a policy would have made of an action that was decided under another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reconsidered {
    Ruled(Ruling),
    /// The request would have failed validation.
    Invalid(Problems),
    /// The answer depends on these parameters, whose values were not kept.
    Redacted(Vec<String>),
}

impl Policy {
    /// Judges a stored action again, for the roles that its requester held.
    ///
    /// `original` is the policy that redacted it. With none, no parameter was kept.
    pub fn reconsider(&self, past: &View, original: Option<&PolicyDocument>) -> Reconsidered {
        let (document, action) = (&self.document, &past.action);
        let before = |name: &str| original.and_then(|document| document.parameters.get(name));
        let is_hidden = |name: &str| {
            original.is_none()
                || before(name).is_some_and(|then| {
                    then.redact == Some(Redact::Omit)
                        || (then.redact.is_some() && action.parameters.contains_key(name))
                })
        };
        // A value that passed one declaration passes the same one again.
        let is_checked_anew = |name: &str, now: &Parameter| {
            before(name).is_none_or(|then| {
                let presence_known =
                    !then.optional || now.optional || action.parameters.contains_key(name);
                !presence_known
                    || (then.kind, then.min, then.max, &then.one_of)
                        != (now.kind, now.min, now.max, &now.one_of)
            })
        };
        let is_read = |name: &str| {
            document.inputs.values().any(|input| matches!(input, Input::Parameter { parameter, bands }
                if parameter == name && (bands.is_some() || !is_hashed_in_both(before(name), document.parameters.get(name)))))
        };
        let declared = document
            .parameters
            .iter()
            .filter(|(name, now)| is_checked_anew(name, now) || is_read(name));
        let dropped =
            original.iter().flat_map(|document| document.parameters.keys()).filter(|name| {
                !document.parameters.contains_key(*name) && !action.parameters.contains_key(*name)
            });
        let needed: Vec<_> = declared
            .map(|(name, _)| name)
            .chain(dropped)
            .filter(|name| is_hidden(name))
            .cloned()
            .collect();
        if !needed.is_empty() {
            return Reconsidered::Redacted(needed);
        }

        let visible: action::Declarations =
            document.parameters.clone().into_iter().filter(|(name, _)| !is_hidden(name)).collect();
        let mut given = action.parameters.clone();
        given.retain(|name, _| !is_hidden(name) || !document.parameters.contains_key(name));
        if let Err(problems) = action::check(&visible, &given).or(()) {
            return Reconsidered::Invalid(problems);
        }
        let mut shown = action::redacted(&visible, action, &NoKey);
        shown
            .parameters
            .extend(action.parameters.clone().into_iter().filter(|(name, _)| is_hidden(name)));
        if let Err(problem) = inputs::check_size(document, &shown) {
            return Reconsidered::Invalid(problem.into());
        }
        Reconsidered::Ruled(self.rule_on(&inputs::work_out(
            document,
            action,
            &shown,
            &past.requester_roles,
        )))
    }
}

fn is_hashed_in_both(then: Option<&Parameter>, now: Option<&Parameter>) -> bool {
    [then, now].iter().all(|declaration| {
        declaration.is_some_and(|declared| declared.redact == Some(Redact::Hash))
    })
}
