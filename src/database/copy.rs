//! `COPY`, from and to the client or a file.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};

use super::destination::Destination;
use super::outcome::{CopyIn, Outcome};
use super::rows::Rows;
use super::session::Session;
use crate::error::{Code, Error, Result};
use crate::ingest::{CopyDecoder, CopyReader};
use crate::render::CopyEncoder;
use crate::sql::{CopyFormat, CopyOptions, Name};

impl Session {
    pub(super) async fn copy_from(
        &mut self,
        relation: &Name,
        columns: &[Name],
        file: Option<&str>,
        options: &CopyOptions,
    ) -> Result<Outcome> {
        self.begin_write();
        let destination = Destination::new(&self.defining_planner()?, relation, columns)?;
        let decoder = CopyDecoder::new(&relation.value, destination.listed_schema()?, options.clone(), self.zone())?;
        let mut copy = CopyIn {
            is_binary: options.format == CopyFormat::Binary,
            writer: self.writer(destination),
            reader: CopyReader::new(decoder),
            undecoded: 0,
            memory: self.database.buffers.reservation("COPY"),
        };
        let Some(file) = file else { return Ok(Outcome::CopyIn(Box::new(copy))) };
        check_plain(file, "INSERT INTO … SELECT * FROM 'file'")?;
        let path = self.database.planner.files.resolve(file)?;
        let may_be_csv = options.format == CopyFormat::Text && file.to_lowercase().ends_with(".csv");
        let reading = self.compute(async move {
            let file = tokio::fs::File::open(&path).await.map_err(in_file(&path))?;
            copy.read_from(file).await.map(|()| copy)
        });
        let copied = async { self.finish_copy(reading.await?).await }.await.map(Outcome::Done);
        copied.map_err(|error| match may_be_csv && error.code().is_in_the_data() {
            true => error.with_hint("For CSV with a header line, add CSV HEADER."),
            false => error,
        })
    }

    /// Returns the completion tag.
    pub async fn finish_copy(&mut self, mut copy: CopyIn) -> Result<String> {
        let batches = copy.reader.finish().await?;
        copy.keep(&batches)?;
        Ok(format!("COPY {}", self.finish_writing(copy.writer)))
    }

    pub(super) async fn copy_to(&mut self, rows: Rows, file: Option<&str>, options: &CopyOptions) -> Result<Outcome> {
        let encoder = CopyEncoder::new(rows.schema.clone(), options.clone(), self.zone())?;
        let Some(file) = file else { return Ok(Outcome::CopyOut(rows, Box::new(encoder))) };
        check_plain(file, "COPY (…) TO 'file' STORED AS …")?;
        let path = self.database.planner.files.resolve_for_writing(file)?;
        let writing = self.compute(async move {
            let target = AtomicFile::of(&path)?;
            let file = tokio::fs::File::create(&target.path).await.map_err(in_file(&path))?;
            let count = copy_out(rows, encoder, file).await?;
            target.commit().map(|()| count)
        });
        Ok(Outcome::Done(format!("COPY {}", writing.await?)))
    }
}

/// Refuses a file that is not in one of PostgreSQL's `COPY` formats. `instead` is the statement that can use it.
fn check_plain(name: &str, instead: &str) -> Result<()> {
    match name.to_lowercase().rsplit('.').next() {
        Some(kind @ ("parquet" | "gz" | "zst" | "bz2" | "xz" | "zip")) => Err(Code::Unsupported
            .error(format!("this form of COPY cannot use a .{kind} file"))
            .with_hint(format!("Write {instead}."))),
        _ => Ok(()),
    }
}

/// A temporary file that replaces its target once it is whole, so that a failure leaves the old file as it was.
pub(super) struct AtomicFile {
    pub path: TempPath,
    target: PathBuf,
}

impl AtomicFile {
    pub fn of(target: &Path) -> Result<Self> {
        let (folder, name) = (target.parent().unwrap_or(target), target.file_name().unwrap_or_default());
        let file = tempfile::Builder::new().suffix(name).permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
        Ok(Self { path: file.map_err(in_file(target))?.into_temp_path(), target: target.into() })
    }

    pub fn commit(self) -> Result<()> {
        self.path.persist(&self.target).map_err(|failure| in_file(&self.target)(failure.error))
    }
}

fn in_file(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::from(error).within(path.display())
}

/// Writes rows as they come, and returns how many they were.
pub(crate) async fn copy_out(mut rows: Rows, mut encoder: CopyEncoder, sink: impl AsyncWrite + Unpin) -> Result<usize> {
    let (mut sink, mut count) = (BufWriter::with_capacity(256 << 10, sink), 0);
    sink.write_all(&encoder.header().unwrap_or_default()).await?;
    while let Some(batch) = rows.next(usize::MAX).await? {
        for line in encoder.rows(&batch)? {
            sink.write_all(&line).await?;
        }
        count += batch.num_rows();
        sink.flush().await?;
    }
    sink.write_all(&encoder.trailer().unwrap_or_default()).await?;
    sink.flush().await?;
    Ok(count)
}
