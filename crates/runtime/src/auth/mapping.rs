//! From an issuer's claims to a name and its rights. JWTs and sign-ins both go through here.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use macp_types::{Quoted, Refusal, json, refuse};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Grants,
    claims::{ClaimPath, Claims},
    tokens,
};
use crate::config::ConsoleSettings;

/// The default names by `sub`, and grants nothing.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with keys such as `grants`")]
pub(crate) struct Mapping {
    /// The first of these that is present is the name.
    name_claim: Option<OneOrMore<ClaimPath>>,
    roles_claim: Option<ClaimPath>,
    tenants_claim: Option<ClaimPath>,
    require: Condition,
    grants: Vec<Rule>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a value, or a list of values")]
enum OneOrMore<T> {
    More(Vec<T>),
    One(T),
}

/// Each of these claims must have one of its values.
#[derive(Clone, Debug, Default, Deserialize)]
struct Condition(BTreeMap<ClaimPath, OneOrMore<Value>>);

#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "an object with `when`")]
struct Rule {
    when: Condition,
    /// As in a token's entry.
    #[serde(flatten)]
    options: Map<String, Value>,
}

/// Reads the file of mappings, which is an object with one for each issuer.
pub(super) fn parse(text: &str) -> anyhow::Result<BTreeMap<String, Mapping>> {
    let file: Map<String, Value> = json::parse_file(text).context("it is not a JSON object")?;
    let read = |(issuer, entry): (String, Value)| {
        ensure!(entry.is_object(), "the entry of {} is not an object", Quoted(&issuer));
        let mapping = serde_path_to_error::deserialize(entry).map_err(anyhow::Error::from);
        let mapping = mapping.and_then(Mapping::checked);
        Ok((issuer.clone(), mapping.with_context(|| format!("issuer {}", Quoted(&issuer)))?))
    };
    file.into_iter().map(read).collect()
}

impl Mapping {
    /// What the `MACP_OIDC_*` settings say.
    pub(crate) fn of_settings(settings: &ConsoleSettings) -> Self {
        let path = |claim: &String| ClaimPath(claim.clone());
        let rule = |when, options| Rule { when: Condition(when), options };
        let option = |name: &str, value: Value| (name.to_owned(), value);
        let tenants = settings.oidc_tenants.iter().map(|tenant| tenant.trim()).collect();
        let for_all = Map::from_iter([
            option("tenants", tenants),
            option("confine_to_tenants", settings.oidc_confine_to_tenants.into()),
        ]);
        let mut grants = vec![rule(BTreeMap::new(), for_all)];
        grants.extend(settings.oidc_observer_role.iter().map(|role| {
            let holds = (path(&settings.oidc_roles_claim), OneOrMore::One(role.as_str().into()));
            rule([holds].into(), Map::from_iter([option("is_observer", true.into())]))
        }));
        Self {
            name_claim: Some(OneOrMore::One(path(&settings.oidc_name_claim))),
            roles_claim: Some(path(&settings.oidc_roles_claim)),
            tenants_claim: Some(path(&settings.oidc_tenants_claim)),
            require: Condition::default(),
            grants,
        }
    }

    fn checked(self) -> anyhow::Result<Self> {
        ensure!(!self.name_claims().is_empty(), "`name_claim` is an empty list");
        self.require.check().context("`require`")?;
        for (number, rule) in (1..).zip(&self.grants) {
            rule.check().with_context(|| format!("grant {number}"))?;
        }
        Ok(self)
    }

    /// The name, and `grants` with all that the claims add to them.
    pub(crate) fn apply(
        &self,
        claims: &Claims,
        mut grants: Grants,
    ) -> Result<(String, Grants), Refusal> {
        if let Some(ClaimPath(claim)) = self.require.unmet_by(claims) {
            return Err(refuse!(
                Unauthenticated,
                "the claim {} lacks the value that this server requires",
                claim
            ));
        }
        grants.roles.extend(names(claims, self.roles_claim.as_ref())?);
        grants.tenants.extend(names(claims, self.tenants_claim.as_ref())?);
        for rule in self.grants.iter().filter(|rule| rule.when.unmet_by(claims).is_none()) {
            grants = rule.add_to(&grants).map_err(|error| refuse!(InternalError, "{error}"))?;
        }
        for list in [&mut grants.roles, &mut grants.tenants] {
            let mut seen = std::collections::HashSet::new();
            list.retain(|name| seen.insert(name.clone()));
        }
        Ok((self.name(claims)?, grants))
    }

    /// Whether it reads a claim that these lack. Tenants are not missed if everyone is given some.
    pub(crate) fn misses(&self, claims: &Claims) -> bool {
        let gives_tenants = |rule: &Rule| {
            let tenants = rule.options.get("tenants").and_then(Value::as_array);
            rule.when.0.is_empty() && tenants.is_some_and(|tenants| !tenants.is_empty())
        };
        let tenants = self.tenants_claim.iter().filter(|_| !self.grants.iter().any(gives_tenants));
        let conditions = self.grants.iter().map(|rule| &rule.when).chain([&self.require]);
        let mut read =
            conditions.flat_map(|all| all.0.keys()).chain(&self.roles_claim).chain(tenants);
        !self.has_best_name(claims) || read.any(|path| claims.get(path).is_none())
    }

    /// Whether no further claim could give them another name.
    pub(crate) fn has_best_name(&self, claims: &Claims) -> bool {
        self.name_claims().first().is_some_and(|path| claims.get(path).is_some())
    }

    fn name_claims(&self) -> Vec<ClaimPath> {
        let named = self.name_claim.as_ref().map(|claims| claims.as_slice().to_vec());
        named.unwrap_or_else(|| vec![ClaimPath("sub".to_owned())])
    }

    fn name(&self, claims: &Claims) -> Result<String, Refusal> {
        let paths = self.name_claims();
        for path in &paths {
            // Going on to the next claim would give this person a second name.
            macp_types::ensure!(
                !(path.is_email() && claims.has_unverified_email()),
                Unauthenticated,
                "the provider has not verified the email address"
            );
            if let Some(name) = claims.get(path) {
                let malformed = || refuse!(Unauthenticated, "the claim {} is not a string", path.0);
                return name.as_str().map(str::to_owned).ok_or_else(malformed);
            }
        }
        let first = paths.first().map_or("", |path| &path.0);
        Err(refuse!(Unauthenticated, "the claim {}, which gives the name, is missing", first))
    }
}

fn names(claims: &Claims, path: Option<&ClaimPath>) -> Result<Vec<String>, Refusal> {
    let Some(path) = path else { return Ok(Vec::new()) };
    serde_json::from_value(claims.values(path).into())
        .map_err(|_| refuse!(Unauthenticated, "the claim {} is not a list of strings", path.0))
}

impl Rule {
    /// A key that is ignored could leave people with more rights than was meant.
    fn check(&self) -> anyhow::Result<()> {
        if let Some(key) = self.options.keys().find(|key| !tokens::OPTIONS.contains(&key.as_str()))
        {
            bail!("{} is not one of the options {}", Quoted(key), tokens::OPTIONS.join(", "));
        }
        self.when.check().context("`when`")?;
        let grants: Grants = serde_path_to_error::deserialize(&self.options)?;
        super::Identity::new("anyone", grants)
            .map_err(|refusal| anyhow::anyhow!(refusal.message))?;
        Ok(())
    }

    /// Roles and tenants add up. Any other option replaces what was there.
    fn add_to(&self, before: &Grants) -> serde_json::Result<Grants> {
        let mut options: Map<String, Value> = serde_json::from_value(json::of(before))?;
        options.retain(|name, _| name != "roles" && name != "tenants");
        options.extend(self.options.clone());
        let mut after: Grants = serde_json::from_value(options.into())?;
        after.roles.splice(..0, before.roles.iter().cloned());
        after.tenants.splice(..0, before.tenants.iter().cloned());
        Ok(after)
    }
}

impl Condition {
    fn check(&self) -> anyhow::Result<()> {
        for (ClaimPath(claim), values) in &self.0 {
            let values = values.as_slice();
            let is_plain =
                |value: &Value| value.is_string() || value.is_boolean() || value.is_number();
            ensure!(
                !values.is_empty() && values.iter().all(is_plain),
                "{} needs a value or a list of values; a claim inside another is named as /outer/inner",
                Quoted(claim)
            );
        }
        Ok(())
    }

    fn unmet_by(&self, claims: &Claims) -> Option<&ClaimPath> {
        let unmet = self.0.iter().find(|(path, wanted)| {
            !claims.values(path).iter().any(|value| wanted.as_slice().contains(value))
        });
        unmet.map(|(path, _)| path)
    }
}

impl<T> OneOrMore<T> {
    fn as_slice(&self) -> &[T] {
        match self {
            Self::More(all) => all,
            Self::One(one) => std::slice::from_ref(one),
        }
    }
}
