railyard_tests(codec USES railyard_codec)
