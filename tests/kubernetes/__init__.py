"""Tests the image and the chart under a real kubelet. This is a package so that its tests can share one cluster."""
