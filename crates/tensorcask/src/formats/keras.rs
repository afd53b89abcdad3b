//! Keras' .keras: a zip file with the weights in HDF5, and the model's description in JSON.

use super::{Document, Format, Handler, Info, Input, Match, Plan, hdf5::Dialect};
use crate::{
    error::{Result, bail, err},
    storage::Pass,
    zip::{Entry, Zip, is_zip},
};

const WEIGHTS: &str = "model.weights.h5";
/// Each becomes an entry of the metadata, as text.
const DESCRIPTIONS: [&str; 2] = ["config.json", "metadata.json"];

pub(super) struct Keras;

fn text_of(input: &Input<'_>, zip: &Zip, entry: &Entry) -> Result<String> {
    input.limits().check_index(entry.len)?;
    let (job, mut bytes) = (input.settings.workers.job(0), Vec::new());
    let pass = Pass { whole: true, verify: !input.settings.skips_checksums, job: &job };
    zip.member(entry)?.checked().for_each_piece(pass, |piece| {
        bytes.extend_from_slice(piece);
        Ok(())
    })?;
    String::from_utf8(bytes).map_err(|_| err!(Corrupt, "it is not UTF-8"))
}

impl Handler for Keras {
    fn info(&self) -> &'static Info {
        &Info { name: "keras", extensions: &["keras"], title: ".keras", ..Info::PLAIN }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        let has_weights = |zip: &Zip| zip.entries.iter().any(|entry| entry.name == WEIGHTS);
        let is_sure =
            is_zip(&input.head) && input.settings.format != Some(Format::Npz) && input.zip().is_ok_and(has_weights);
        if is_sure { Match::Yes } else { Match::No }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        let zip = input.zip()?;
        let weights = zip.entries.iter().rfind(|entry| entry.name == WEIGHTS);
        let weights = weights.ok_or_else(|| err!(Corrupt, "it lacks its member {WEIGHTS}"))?;
        // Only a member that has to be inflated is read whole, and so can have its CRC checked.
        let member = zip.member(weights)?;
        let weights = if weights.is_compressed() { member.checked() } else { member.contents };
        let mut document = Dialect::Hdf5.read(&input.member(input.name.clone(), weights)?)?;
        for entry in zip.entries.iter().filter(|entry| entry.name != WEIGHTS && !entry.is_folder()) {
            if DESCRIPTIONS.contains(&&*entry.name) {
                let text = text_of(input, zip, entry).map_err(|error| error.within_member(&entry.name))?;
                document.metadata.insert(&*entry.name, text);
            } else {
                document.warnings.push(format!("skipped the member {:?}, which holds no weights", entry.name));
            }
        }
        Ok(document)
    }

    fn plan<'a>(&self, _: &'a Document) -> Result<Plan<'a>> {
        bail!(Unsupported, ".keras is read but not written; write .weights.h5, which Keras' load_weights takes")
    }
}
