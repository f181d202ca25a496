"""Made by proto/generate. Do not edit."""
