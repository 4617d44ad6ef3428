//! Which data folder may change the objects under a prefix.
//!
//! Two folders on one prefix would overwrite and delete each other's files. So the object `owner` there has a random
//! token, which the folder knows. The token is replaced before each round of changes, and that shuts out any copy of the
//! folder.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::disk::{Disk, InFile};
use super::file::ARCHIVE;
use super::format::damaged;
use crate::bucket::{Object, VersionedText};
use crate::error::{Code, Result};

/// The file in the folder that has the address, and each token that may be in `owner`. It is text, with a line
/// for each, since an operator may have to add a token by hand.
pub(crate) const PATH: &str = "bucket";
const DRAFT_PATH: &str = "bucket.new";
const OWNER: &str = "owner";
/// R2 and Google Cloud Storage take one write a second to a key, by the pages of their limits.
const WRITE_INTERVAL: Duration = Duration::from_secs(1);

/// A data folder's right to change the objects under a prefix.
#[derive(Debug)]
pub(super) struct Claim {
    pub prefix: Object,
    /// The newest is last.
    tokens: Mutex<Vec<String>>,
    /// When `owner` may be written again.
    writable_from: Mutex<Instant>,
}

impl Claim {
    /// Takes a prefix that is not in use, and has `fill` send the files. After a crash it is done again.
    pub fn acquire(folder: &dyn Disk, prefix: Object, fill: impl FnOnce(&Object) -> Result<()>) -> Result<Self> {
        let earlier = Self::read(folder, DRAFT_PATH).ok().flatten().and_then(|draft| draft.tokens.into_inner().pop());
        let token = earlier.unwrap_or_else(new_token);
        let claim = Self::new(prefix, vec![token.clone()]);
        let acquire = || {
            let (owner, prefix) = (claim.prefix.join(OWNER)?, &claim.prefix);
            if owner.note()?.is_none() && prefix.join(ARCHIVE)?.list()?.is_empty() {
                claim.draft(folder, std::slice::from_ref(&token))?;
                claim.write_owner(None, &token)?;
            }
            if owner.note()?.is_none_or(|note| note.text != token) {
                let refusal = Code::InUse.error("another database keeps its archive there");
                return Err(refusal.with_hint("Choose another prefix."));
            }
            fill(prefix)
        };
        acquire().map_err(|error| error.within(&claim.prefix))?;
        folder.replace(PATH, DRAFT_PATH).map(|()| claim)
    }

    /// Fails within seconds if the store does not answer, which larger requests do not.
    pub fn check(&self) -> Result<()> {
        self.find(&self.tokens.lock()).map(drop)
    }

    /// Replaces the token. To be called before each round of changes to the objects.
    pub fn renew(&self, folder: &dyn Disk) -> Result<()> {
        let known = &mut *self.tokens.lock();
        let found = self.find(known)?;
        // One that seemed not to have arrived may yet do so.
        let next = known.pop().filter(|last| *last != found.text).unwrap_or_else(new_token);
        *known = vec![found.text.clone(), next.clone()];
        self.draft(folder, known).and_then(|()| folder.replace(PATH, DRAFT_PATH))?;
        self.check_owner(self.write_owner(Some(found), &next), &[next]).map(drop)
    }

    fn write_owner(&self, old: Option<VersionedText>, token: &str) -> Result<Option<VersionedText>> {
        let mut writable_from = self.writable_from.lock();
        std::thread::sleep(writable_from.saturating_duration_since(Instant::now()));
        let note = self.prefix.join(OWNER)?.replace_note(old, token);
        *writable_from = Instant::now() + WRITE_INTERVAL;
        note
    }

    fn new(prefix: Object, tokens: Vec<String>) -> Self {
        Self { prefix, tokens: tokens.into(), writable_from: Instant::now().into() }
    }

    pub fn read(folder: &dyn Disk, path: &str) -> Result<Option<Self>> {
        let Some(bytes) = folder.read_whole(path)? else { return Ok(None) };
        let claim = match &Vec::from_iter(String::from_utf8_lossy(&bytes).lines().map(String::from))[..] {
            [address, tokens @ ..] if !tokens.is_empty() => Object::at(address).map(|it| Self::new(it, tokens.into())),
            _ => Err(damaged("it lacks a line")),
        };
        claim.map(Some).in_file(folder, path)
    }

    fn draft(&self, folder: &dyn Disk, tokens: &[String]) -> Result<()> {
        folder.write_whole(DRAFT_PATH, &[format!("{}\n{}\n", self.prefix, tokens.join("\n")).as_bytes()])?;
        folder.sync_name(DRAFT_PATH).in_file(folder, DRAFT_PATH)
    }

    fn find(&self, known: &[String]) -> Result<VersionedText> {
        self.check_owner(self.prefix.join(OWNER)?.note(), known)
    }

    fn check_owner(&self, owner: Result<Option<VersionedText>>, known: &[String]) -> Result<VersionedText> {
        let error = match owner {
            Ok(Some(note)) if known.contains(&note.text) => return Ok(note),
            Ok(Some(_)) => Code::InUse
                .error("another data folder, perhaps a copy of this one, has changed the archive there")
                .with_hint("Use that folder, or a BACKUP."),
            Ok(None) => {
                Code::Corrupt.error(format!("the object \"{OWNER}\" is missing")).with_hint("Check AWS_ENDPOINT_URL.")
            }
            Err(error) => error,
        };
        Err(error.within(&self.prefix))
    }
}

fn new_token() -> String {
    format!("{:032x}", rand::random::<u128>())
}
