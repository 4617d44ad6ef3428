//! The options in `CREATE … WITH (…)` and `ALTER … SET (…)`.

use itertools::Itertools;

use super::kafka;
use crate::error::{Code, Result};
use crate::plan::interval_nanoseconds;
use crate::sql::Name;
use crate::store::{IdleTimeout, OnLate, Stream, StreamOptions};

/// Options as a statement gives them: names, and values that are still text.
pub(super) type Given = [(Name, String)];

const OF_A_STREAM: &[&str] = &["cluster_by", "retention", "on_late", "idle_timeout", "max_future"];
const OF_A_QUERY: &[&str] = &["cluster_by", "retention", "on_error"];

/// Those of a new stream, or of a new query's results. The options that name a topic are left to [`kafka::options`].
pub(super) fn of_new(stream: &Stream, given: &Given) -> Result<StreamOptions> {
    match stream.query {
        Some(_) => with_given(stream, given, OF_A_QUERY),
        None => with_given(stream, given, &[OF_A_STREAM, &kafka::options::NAMES].concat()),
    }
}

/// Those of a stream or a query after `ALTER … SET`.
pub(super) fn altered(stream: &Stream, given: &Given) -> Result<StreamOptions> {
    if stream.query.is_some() {
        return with_given(stream, given, OF_A_QUERY);
    }
    if let Some((name, _)) = given.iter().find(|(name, _)| kafka::options::NAMES.contains(&name.value.as_str())) {
        let message = format!("{} cannot be changed, since the stream's offsets rest on it", name.value);
        return Err(Code::Unsupported.error(message).with_hint("Create another stream.").at(name.place));
    }
    let options = with_given(stream, given, &[OF_A_STREAM, &["delay"]].concat())?;
    stream.topic.iter().try_for_each(|_| kafka::options::check(&options))?;
    Ok(options)
}

fn with_given(stream: &Stream, given: &Given, known: &[&str]) -> Result<StreamOptions> {
    if let Some((name, _)) = given.iter().duplicates_by(|(name, _)| &name.value).next() {
        return Err(Code::InvalidParameter.error(format!("the option {} is given twice", name.value)).at(name.place));
    }
    let mut options = stream.options.clone();
    for (name, value) in given {
        if !known.contains(&name.value.as_str()) {
            let error = Code::InvalidParameter.error(format!("there is no option {} here", name.value));
            return Err(error.with_hint(format!("The options are {}.", known.join(", "))).at(name.place));
        }
        set(&mut options, &name.value, value, stream).map_err(|error| error.at(name.place))?;
    }
    Ok(options)
}

fn set(options: &mut StreamOptions, name: &str, value: &str, stream: &Stream) -> Result<()> {
    let duration = || interval_nanoseconds(&value.into(), name);
    let refusal = |choices| Code::InvalidParameter.error(format!("{name} is {choices}, not '{value}'"));
    let column = |name: &str| stream.columns.schema().index_of(name).ok();
    match (name, value.to_lowercase().as_str()) {
        ("on_late", choice) => {
            options.on_late = OnLate::named(choice).ok_or_else(|| refusal("'auto', 'error' or 'warn'"))?
        }
        ("on_error", choice @ ("fail" | "skip")) => options.skips_errors = choice == "skip",
        ("on_error", _) => return Err(refusal("'fail' or 'skip'")),
        ("delay", _) => options.delay = duration()?,
        ("max_future", "auto") => options.max_future = None,
        ("max_future", _) => options.max_future = Some(duration()?),
        ("retention", "off") => options.retention = None,
        ("retention", _) => options.retention = Some(duration()?),
        ("idle_timeout", "auto") => options.idle_timeout = IdleTimeout::Auto,
        ("idle_timeout", "off") => options.idle_timeout = IdleTimeout::Off,
        ("idle_timeout", _) => options.idle_timeout = IdleTimeout::After(duration()?),
        ("cluster_by", folded) => match column(value).or_else(|| column(folded)) {
            None if folded != "off" => {
                let message = format!("cluster_by takes one column, and there is no column \"{value}\"");
                return Err(Code::UndefinedColumn.error(message));
            }
            column => options.cluster_by = column,
        },
        _ => {}
    }
    Ok(())
}
