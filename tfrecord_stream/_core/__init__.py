"""What every layer needs: errors, features, ragged rows, threads and tuning."""
