//! Saves keep the old file or give the new one, and lose nothing in silence.

use std::{fs, io, ops::ControlFlow, path::Path};

use tensorcask::{
    Compression, Conversion, DType, ErrorKind, Format, LazyTensor, OpenOptions, Tensor, Value, WriteOptions, s,
};

use crate::support::*;

fn files_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn loaded(path: &Path) -> Vec<(String, Tensor)> {
    let tensors = tensorcask::open(path).unwrap().tensors().unwrap();
    tensors.into_iter().map(|(name, tensor)| (name, tensor.load().unwrap())).collect()
}

#[test]
fn a_refused_or_cancelled_save_leaves_the_old_file_and_no_litter() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.npz");
    tensorcask::save(&path, &map_of([("x", counting(&[3]))])).unwrap();
    let old = fs::read(&path).unwrap();
    let half = counting(&[3]).cast(DType::BFloat16).unwrap();
    let error = tensorcask::save(&path, &map_of([("ok", counting(&[3])), ("half", half)])).unwrap_err();
    assert_eq!((error.kind(), error.tensor()), (ErrorKind::Lossy, Some("half")));
    assert!(error.to_string().contains("--dtype float32"));
    let with_scalar = map_of([("x", Value::from(counting(&[3]))), ("step", Value::Null)]);
    assert!(tensorcask::save(&path, &with_scalar).unwrap_err().to_string().contains("\"step\""));
    let cancelling = WriteOptions::new().progress(|_| ControlFlow::Break(()));
    assert_eq!(cancelling.save(&path, &map_of([("y", counting(&[9]))])).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!((fs::read(&path).unwrap(), files_in(folder.path())), (old, vec!["a.npz".into()]));
}

#[test]
fn a_sink_that_fills_at_any_byte_is_an_error() {
    let value = map_of([("x", counting(&[5]))]);
    for format in [Format::Npy, Format::Npz, Format::Safetensors] {
        let options = WriteOptions::new().format(format);
        let len = options.to_bytes(&value).unwrap().len();
        for room in 0..len {
            assert_eq!(options.write(&mut vec![0; room][..], &value).unwrap_err().kind(), ErrorKind::Io);
        }
        options.write(&mut vec![0; len][..], &value).unwrap();
    }
}

#[cfg(unix)]
#[test]
fn modes_and_links_are_kept() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [plain, real, link] = ["plain", "real.npy", "link.npy"].map(|name| folder.path().join(name));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&plain, "").unwrap();
    symlink("real.npy", &link).unwrap();
    tensorcask::save(&link, &Value::from(counting(&[1]))).unwrap();
    assert_eq!(mode(&real), mode(&plain));
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    tensorcask::save(&link, &Value::from(counting(&[2]))).unwrap();
    assert!(link.is_symlink());
    assert_eq!((mode(&real), loaded(&real)[0].1.len()), (0o640, 2));
}

#[cfg(unix)]
#[test]
fn a_direct_write_keeps_the_inode_and_never_overwrites_its_input() {
    use std::os::unix::fs::MetadataExt;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.npz");
    tensorcask::save(&path, &map_of([("x", counting(&[3]))])).unwrap();
    let inode = path.metadata().unwrap().ino();
    let direct = WriteOptions::new().direct(true);
    direct.save(&path, &map_of([("y", counting(&[700, 700]))])).unwrap();
    assert_eq!(path.metadata().unwrap().ino(), inode);
    assert!(Conversion::new().save(&[tensorcask::open(&path).unwrap()], &path, &direct).is_err());
    assert!(loaded(&path) == [("y".into(), counting(&[700, 700]))]);
}

#[test]
#[allow(unsafe_code)]
fn saving_over_a_mapped_file_keeps_its_views() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.safetensors", "a.npz", "a.npy"] {
        let path = folder.path().join(name);
        tensorcask::save(&path, &map_of([("a", counting(&[5000]))])).unwrap();
        // SAFETY: the file is only ever replaced by a rename.
        let view = unsafe { OpenOptions::new().mmap() }.open(&path).unwrap().tensor("a").unwrap().view().unwrap();
        tensorcask::save(&path, &map_of([("a", view.slice(s![..3]).unwrap())])).unwrap();
        assert_eq!((view, &loaded(&path)[0].1), (counting(&[5000]), &counting(&[3])));
    }
}

#[test]
fn a_set_replaces_what_stood_under_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.safetensors");
    let value = map_of([("a", counting(&[10])), ("b", counting(&[30])), ("c", counting(&[5])), ("d", counting(&[5]))]);
    tensorcask::save(&path, &value).unwrap();
    let whole = loaded(&path);
    for (bytes, count) in [(40, 3), (160, 2)] {
        // The source is the set that is being replaced.
        let options = WriteOptions::new().max_shard_size(bytes);
        Conversion::new().save(&[tensorcask::open(&path).unwrap()], &path, &options).unwrap();
        let shards = (1..=count).map(|n| format!("m-0000{n}-of-0000{count}.safetensors"));
        assert_eq!(files_in(folder.path()), shards.chain(["m.safetensors.index.json".into()]).collect::<Vec<_>>());
        assert_eq!((loaded(&path), loaded(folder.path())), (whole.clone(), whole.clone()));
    }
    Conversion::new().save(&[tensorcask::open(folder.path()).unwrap()], &path, &WriteOptions::new()).unwrap();
    assert_eq!((files_in(folder.path()), loaded(&path)), (vec!["m.safetensors".into()], whole));
    assert!(tensorcask::open(&path).unwrap().metadata().is_empty());
}

#[test]
fn an_index_cannot_reach_outside_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let outside = folder.path().join("outside.safetensors");
    tensorcask::save(&outside, &map_of([("a", counting(&[1]))])).unwrap();
    fs::create_dir(folder.path().join("set")).unwrap();
    let index = folder.path().join("set/m.safetensors.index.json");
    for file in ["../outside.safetensors", outside.to_str().unwrap(), "m.safetensors.index.json"] {
        fs::write(&index, format!("\u{feff}{{\r\n\"weight_map\": {{\"a\": {file:?}}}}}")).unwrap();
        assert_eq!(tensorcask::open(&index).unwrap_err().kind(), ErrorKind::Corrupt, "{file}");
        tensorcask::save(folder.path().join("set/m.safetensors"), &map_of([("b", counting(&[1]))])).unwrap();
        assert!(outside.exists());
    }
}

#[test]
fn rows_and_tensors_are_appended_in_every_format() {
    let folder = tempfile::tempdir().unwrap();
    let all = counting(&[12, 2]);
    let rows = |range: std::ops::Range<usize>| all.slice(s![range]).unwrap();
    for name in ["x.npy", "x.npy.gz", "x.npz", "x.safetensors"] {
        let (path, options) = (folder.path().join(name), WriteOptions::new().sync(false));
        options.append(&path, &Value::from(rows(0..9))).unwrap();
        options.append(&path, &Value::from(rows(9..11))).unwrap();
        options.append(&path, &map_of([("x", rows(11..12))])).unwrap();
        for wrong in [counting(&[1, 3]), counting(&[2]), rows(0..1).cast(DType::Int32).unwrap()] {
            assert_eq!(options.append(&path, &Value::from(wrong)).unwrap_err().kind(), ErrorKind::TypeMismatch);
        }
        let mut expected = vec![("x".to_owned(), all.clone())];
        let added = options.append(&path, &map_of([("y", counting(&[1]))]));
        assert_eq!(added.is_ok(), !name.contains("npy"));
        expected.extend(added.ok().map(|()| ("y".into(), counting(&[1]))));
        assert_eq!(loaded(&path), expected, "{name}");
    }
}

#[test]
fn an_interrupted_npy_append_leaves_the_old_rows() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.npy");
    tensorcask::save(&path, &Value::from(counting(&[2, 2]))).unwrap();
    let old = fs::read(&path).unwrap();
    let cancelling = WriteOptions::new().progress(|_| ControlFlow::Break(()));
    assert!(cancelling.append(&path, &Value::from(counting(&[9, 2]))).is_err());
    assert_eq!(fs::read(&path).unwrap(), old);
    // What a kill leaves: some rows, under the old header.
    fs::write(&path, [&old[..], &[7; 29]].concat()).unwrap();
    assert_eq!(loaded(&path)[0].1, counting(&[2, 2]));
    let mut reader = fs::File::open(&path).unwrap();
    WriteOptions::new().append(&path, &Value::from(counting(&[3, 2]).slice(s![2..]).unwrap())).unwrap();
    let mut in_place = Vec::new();
    io::Read::read_to_end(&mut reader, &mut in_place).unwrap();
    assert_eq!(in_place, WriteOptions::new().format(Format::Npy).to_bytes(&Value::from(counting(&[3, 2]))).unwrap());
}

#[cfg(unix)]
#[test]
fn appenders_wait_for_each_other() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["x.npy", "x.npz"] {
        let path = folder.path().join(name);
        let append = || {
            (0..10).for_each(|_| WriteOptions::new().sync(false).append(&path, &Value::from(counting(&[1]))).unwrap())
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(append))));
        assert_eq!(loaded(&path)[0].1.shape(), [40]);
    }
}

#[test]
fn a_writer_joins_rows_and_shows_nothing_until_it_finishes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("w.safetensors");
    let mut writer = WriteOptions::new().create(&path).unwrap();
    let all = counting(&[6, 2]).with_dim_names(["row", ""]).unwrap();
    for row in 0..3 {
        writer.append("a", all.slice(s![2 * row..2 * row + 2]).unwrap()).unwrap();
        writer.append("b", all.slice(s![row..row + 1, 0]).unwrap()).unwrap();
    }
    writer.add("more", map_of([("scalar", Value::from(counting(&[]))), ("step", 7.into())])).unwrap();
    assert_eq!(writer.add("a", 1).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(writer.append("a", counting(&[1, 3])).unwrap_err().kind(), ErrorKind::TypeMismatch);
    assert_eq!(writer.add("text", Tensor::zeros(dtype("<U2"), &[1]).unwrap()).unwrap_err().kind(), ErrorKind::Lossy);
    assert!(files_in(folder.path()).is_empty());
    writer.finish().unwrap();
    let expected = [("a", all.clone()), ("b", all.slice(s![..3, 0]).unwrap()), ("more/scalar", counting(&[]))];
    assert_eq!(loaded(&path), expected.map(|(name, tensor)| (name.to_owned(), tensor)));
    let archive = tensorcask::open(&path).unwrap();
    assert_eq!(archive.get("more/step"), Some(&7.into()));
    assert_eq!(archive.tensor("a").unwrap().dim_names().unwrap(), ["row", ""]);
}

#[test]
fn a_conversion_chooses_renames_casts_and_reports() {
    let ids = Tensor::from_vec(vec![1i64 << 40, 2], &[2]).unwrap();
    let model = map_of([("layer.0.w", counting(&[3])), ("layer.1.w", counting(&[4])), ("ids", ids.clone())]);
    let value = map_of([("model", model), ("other", counting(&[1]).into()), ("step", 5.into())]);
    let options = WriteOptions::new().format(Format::Safetensors).metadata("layers", 2).metadata("by", "us");
    let inputs = [OpenOptions::new().open_bytes(options.to_bytes(&value).unwrap()).unwrap()];
    assert_eq!(inputs[0].metadata().get("layers"), Some(&2.into()));

    let conversion =
        Conversion::new().root("model").exclude("*.1.*").rename(r"layer\.(\d)", r"h\1_x").unwrap().slice(s![..2]);
    let tensors = conversion.dtype(DType::BFloat16).apply(&inputs).unwrap().tensors().unwrap();
    assert_eq!(tensors.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["h0_x.w", "ids"]);
    let expected = [counting(&[2]).cast(DType::BFloat16).unwrap(), ids];
    assert_eq!(LazyTensor::load_all(tensors.iter().map(|(_, tensor)| tensor)).unwrap(), expected);

    let npz = WriteOptions::new().format(Format::Npz).compression(Compression::Auto);
    let warnings = Conversion::new().write(&inputs, io::sink(), &npz).unwrap().join("\n");
    assert!(warnings.contains("\"layers\", \"by\""), "{warnings}");
    assert_eq!(Conversion::new().strict(true).write(&inputs, io::sink(), &npz).unwrap_err().kind(), ErrorKind::Lossy);
    assert_eq!(Conversion::new().only("mdoel").apply(&inputs).unwrap_err().kind(), ErrorKind::NoSuchTensor);
    assert!(Conversion::new().rename(r"\d", "").unwrap().apply(&inputs).is_err());
    assert!(Conversion::new().apply(&[inputs[0].clone(), inputs[0].clone()]).is_err());
    let clash = map_of([("a/b", Value::from(counting(&[1]))), ("a", map_of([("b", counting(&[1]))]))]);
    assert!(npz.to_bytes(&clash).unwrap_err().to_string().contains("\"a/b\""));
}
