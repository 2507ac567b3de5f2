//! Making and migrating the schema `macp`.

use anyhow::ensure;
use tokio_postgres::{GenericClient, Transaction};

const MIGRATIONS: [&str; 2] = [include_str!("format_1.sql"), include_str!("format_2.sql")];

/// The schema's format, or 0 if there is none yet. A newer one is refused.
pub(super) async fn format(db: &impl GenericClient) -> anyhow::Result<usize> {
    // Unlike a cached lookup by name, this sees what was made while the caller waited for the lock.
    if db
        .query_opt("SELECT FROM pg_tables WHERE schemaname = 'macp' AND tablename = 'meta'", &[])
        .await?
        .is_none()
    {
        return Ok(0);
    }
    let (format, known): (usize, _) = (meta(db, "format").await?.parse()?, MIGRATIONS.len());
    ensure!(
        format <= known,
        "it is in format {format}, and this release reads up to format {known}; upgrade macp"
    );
    Ok(format)
}

/// Refuses a role that could not write to the store, or could not make one where there is none.
pub(super) async fn check_rights(db: &impl GenericClient) -> anyhow::Result<()> {
    let (question, refusal) = if format(db).await? > 0 {
        (
            "SELECT has_table_privilege('macp.records', 'INSERT') AND has_sequence_privilege('macp.sequence', 'USAGE, UPDATE')",
            "its role may not write to the schema `macp`; connect as the role that owns it",
        )
    } else {
        (
            "SELECT coalesce(
                (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = 'macp'),
                has_database_privilege(current_database(), 'CREATE'))",
            "its role may not create the schema `macp`; grant it CREATE on the database, or make that schema and let the role own it",
        )
    };
    ensure!(db.query_one(question, &[]).await?.try_get::<_, bool>(0)?, refusal);
    Ok(())
}

pub(super) async fn meta(db: &impl GenericClient, name: &str) -> anyhow::Result<String> {
    Ok(db.query_one("SELECT value FROM macp.meta WHERE name = $1", &[&name]).await?.try_get(0)?)
}

/// Brings the schema up to date, and gives the format that it had. Nodes that start together take turns.
pub(super) async fn migrate(db: &Transaction<'_>, runtime_id: &str) -> anyhow::Result<usize> {
    db.batch_execute("SELECT pg_advisory_xact_lock(x'4d414350'::bigint)").await?;
    let found = format(db).await?;
    // An operator may have made it, for a role that cannot.
    if found == 0
        && db.query_opt("SELECT FROM pg_namespace WHERE nspname = 'macp'", &[]).await?.is_none()
    {
        db.batch_execute("CREATE SCHEMA macp").await?;
    }
    for (format, migration) in (1_usize..).zip(MIGRATIONS).skip(found) {
        db.batch_execute(migration).await?;
        let record = "INSERT INTO macp.meta VALUES ('format', $1) ON CONFLICT (name) DO UPDATE SET value = $1";
        db.execute(record, &[&format.to_string()]).await?;
    }
    if found == 0 {
        db.execute("INSERT INTO macp.meta VALUES ('runtime_id', $1)", &[&runtime_id]).await?;
    }
    Ok(found)
}
