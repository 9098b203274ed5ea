"""The Compressor: from raw readings to findings and evidence."""
