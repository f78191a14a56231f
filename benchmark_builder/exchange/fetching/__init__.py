"""`cvb download` and `cvb images`: fetches prebuilt manifests and their images."""
