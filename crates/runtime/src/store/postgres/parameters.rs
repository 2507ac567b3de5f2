//! What libpq would make of a URL, its variables and its password file.
//!
//! The driver reads neither variables nor that file, and gives no way to try one host of several.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

/// Each fills in its parameter if the URL leaves that out.
const VARIABLES: [(&str, &str); 15] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("user", "PGUSER"),
];

/// These have one value for each host, with commas between.
const LISTS: [&str; 3] = ["host", "hostaddr", "port"];

pub(super) struct Parameters(BTreeMap<String, String>);

/// One of the servers to try.
#[derive(Clone)]
pub(super) struct Host {
    pub(super) name: String,
    pub(super) port: String,
    pub(super) config: Config,
}

impl Parameters {
    /// No error repeats any of the URL.
    pub(super) fn read(
        url: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Self> {
        let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
        let rest =
            rest.context("it must be a URL such as postgres://user:password@host/database")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, rest) = rest.split_once('@').unwrap_or(("", rest));
        // What follows the first would be taken for the host, and so be logged.
        ensure!(
            !rest.split('/').next().unwrap_or_default().contains('@'),
            "it has more than one `@`; write the one in a password or a name as %40"
        );
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (places, dbname) = rest.split_once('/').unwrap_or((rest, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = places.split(',').map(host_and_port).unzip();
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let ports = if ports.trim_matches(',').is_empty() { "" } else { &ports };

        let mut pairs = vec![
            ("user", user),
            ("password", password),
            ("dbname", dbname),
            ("host", &hosts),
            ("port", ports),
        ];
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            pairs.push(pair.split_once('=').context("each part of its query must be name=value")?);
        }
        let mut all = BTreeMap::<String, String>::new();
        for (name, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
            let mut value = percent_decode_str(value).decode_utf8()?.into_owned();
            if let Some(earlier) = all.get(name).filter(|_| LISTS.contains(&name)) {
                value = format!("{earlier},{value}");
            }
            all.insert(name.to_owned(), value);
        }
        // An address from a variable would otherwise be used in place of the URL's host.
        let names_host = all.contains_key("host") || all.contains_key("hostaddr");
        for (name, source) in
            VARIABLES.into_iter().filter(|(name, _)| !(names_host && name.starts_with("host")))
        {
            if let Some(value) = variable(source).filter(|value| !value.is_empty()) {
                all.entry(name.to_owned()).or_insert(value);
            }
        }
        if let Some(home) = variable("HOME") {
            all.entry("passfile".to_owned()).or_insert(format!("{home}/.pgpass"));
        }
        Ok(Self(all))
    }

    /// Takes out a parameter that the driver must not see.
    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    pub(super) fn into_hosts(mut self) -> anyhow::Result<Vec<Host>> {
        let lists = LISTS.map(|name| self.take(name).unwrap_or_default());
        let [hosts, addresses, ports] =
            lists.each_ref().map(|list| list.split(',').collect::<Vec<_>>());
        let count = hosts.len().max(addresses.len());
        ensure!(
            ports.len() == 1 || ports.len() == count,
            "it needs one port, or one for each host"
        );
        let host = |place: usize| {
            let [host, address] =
                [&hosts, &addresses].map(|list| list.get(place).copied().unwrap_or_default());
            let name = if host.is_empty() { address } else { host };
            ensure!(!name.is_empty(), "it names no host, and neither does PGHOST");
            let port = ports.get(place).or(ports.first()).copied().filter(|port| !port.is_empty());
            let port = port.unwrap_or("5432");
            let own = [("host", name), ("hostaddr", address), ("port", port)];
            let shared = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            let given = shared.chain(own).filter(|(_, value)| !value.is_empty());
            let quoted = given.map(|(name, value)| {
                format!("{name}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"))
            });
            Ok(Host {
                name: name.to_owned(),
                port: port.to_owned(),
                config: quoted.collect::<String>().parse()?,
            })
        };
        (0..count).map(host).collect()
    }
}

fn host_and_port(place: &str) -> (&str, &str) {
    match place.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.trim_start_matches(':')),
        None => place.split_once(':').unwrap_or((place, "")),
    }
}

/// libpq's password file. It is read for each connection, so a new password needs no restart.
#[derive(Clone)]
pub(super) struct PasswordFile(pub(super) PathBuf);

impl PasswordFile {
    pub(super) fn password_for(&self, host: &Host) -> Option<String> {
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&fs::metadata(&self.0).ok()?) & 0o077 != 0 {
            tracing::warn!(
                "the password file {} is ignored, since others may read it; give it mode 0600",
                self.0.display()
            );
            return None;
        }
        let user =
            host.config.get_user().map(str::to_owned).or_else(|| std::env::var("USER").ok())?;
        let name = if host.name.starts_with('/') { "localhost" } else { &host.name };
        let wanted = [name, &host.port, host.config.get_dbname().unwrap_or(&user), &user];
        find_password(&fs::read_to_string(&self.0).ok()?, wanted)
    }
}

/// Each line is `host:port:database:user:password`, and the first that matches counts.
fn find_password(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.trim_start_matches('\u{feff}').lines().find_map(|line| {
        let (mut fields, mut letters) = (vec![String::new()], line.chars());
        while let Some(letter) = letters.next() {
            match letter {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.push(letters.next().unwrap_or(letter)),
                _ => fields.last_mut()?.push(letter),
            }
        }
        let matches =
            fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(wanted.len()).filter(|_| matches)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> Vec<String> {
        let variables = [
            ("PGHOST", "other"),
            ("PGPORT", "6432"),
            ("PGPASSWORD", "it's"),
            ("PGUSER", "someone"),
        ];
        let variable =
            |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let hosts = Parameters::read(url, variable).unwrap().into_hosts().unwrap();
        let shown = |Host { name, port, config }: Host| {
            let password = str::from_utf8(config.get_password().unwrap()).unwrap();
            format!(
                "{} {password} {name} {port} {}",
                config.get_user().unwrap(),
                config.get_dbname().unwrap_or("-")
            )
        };
        hosts.into_iter().map(shown).collect()
    }

    #[test]
    fn variables_fill_in_only_what_the_url_omits() {
        assert_eq!(read("postgres://"), ["someone it's other 6432 -"]);
        assert_eq!(read("postgresql://u:p%40+%5C@a/d?port=1"), [r"u p@+\ a 1 d"]);
        assert_eq!(read("postgres://u@a:1,[::1]/d"), ["u it's a 1 d", "u it's ::1 5432 d"]);
        assert_eq!(
            read("postgres:///d?host=%2Frun&host=b"),
            ["someone it's /run 6432 d", "someone it's b 6432 d"]
        );
    }

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let text =
            "\u{feff}a:1:d:other:no\r\n# a:1:d:u:no\r\na:*\r\n*:1:*:u:x\\:y\\\\\r\n*:*:*:*:last";
        assert_eq!(find_password(text, ["a", "1", "d", "u"]).unwrap(), r"x:y\");
        assert_eq!(find_password(text, ["a", "2", "d", "u"]).unwrap(), "last");
        assert_eq!(find_password("a:1:d:u:p", ["b", "1", "d", "u"]), None);
    }
}
