import js from '@eslint/js';

export default [
  js.configs.recommended,
  {
    rules: {
      // TypeScript checks this, and knows Node's globals.
      'no-undef': 'off',
      'eqeqeq': 'error',
      'max-len': ['error', { code: 120 }],
      'no-var': 'error',
      'prefer-const': 'error',
    },
  },
];
