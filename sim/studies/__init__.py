"""The questions that pmwal answers, one package or module each."""
